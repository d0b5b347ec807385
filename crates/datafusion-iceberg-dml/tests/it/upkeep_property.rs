//! Upkeep among tables and catalogs that share, nest, copy and move directories.
//!
//! After random writes, expiry and sweeps, every table and every user's file reads as before, and
//! every true orphan is gone. `PROPERTY_SEEDS` sets how many worlds are tried.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use iceberg::spec::DataFileBuilder;
use iceberg_txn::Catalog;
use rand::prelude::*;

use crate::lake::*;

const STEPS: usize = 45;

/// A table as one catalog has it.
struct Held {
    warehouse: usize,
    name: String,
    home: PathBuf,
    ids: Vec<i64>,
    /// A table of a copied warehouse can only be read.
    is_copy: bool,
}

struct World {
    random: StdRng,
    root: PathBuf,
    warehouses: Vec<(PathBuf, Lake)>,
    tables: Vec<Held>,
    users_files: BTreeMap<PathBuf, Vec<u8>>,
    orphans: Vec<PathBuf>,
    next: i64,
}

impl World {
    async fn new(seed: u64) -> Self {
        let outer = Lake::new(MODES[0]).await;
        let root = outer.directory.path().canonicalize().unwrap().join("disk");
        let mut warehouses = Vec::new();
        for name in ["one", "two"] {
            warehouses.push((root.join(name), outer.at(&root.join(name)).await));
        }
        let (tables, users_files, orphans) = Default::default();
        Self {
            random: StdRng::seed_from_u64(seed),
            root,
            warehouses,
            tables,
            users_files,
            orphans,
            next: 0,
        }
    }

    fn fresh(&mut self) -> i64 {
        self.next += 1;
        self.next
    }

    fn lake(&self, table: usize) -> &Lake {
        &self.warehouses[self.tables[table].warehouse].1
    }

    /// `{}` stands for the table.
    async fn run(&self, table: usize, sql: &str) {
        let Held { name, is_copy, .. } = &self.tables[table];
        println!("{} in warehouse {}", sql.replace("{}", name), self.tables[table].warehouse);
        let result = self.lake(table).try_sql(&sql.replace("{}", name)).await;
        assert_eq!(result.is_err(), *is_copy, "{sql} on {name}: {result:?}");
    }

    async fn step(&mut self) {
        let writable =
            Vec::from_iter((0..self.tables.len()).filter(|at| !self.tables[*at].is_copy));
        let Some(table) = writable.choose(&mut self.random).copied() else {
            return self.create(None).await;
        };
        let any = self.random.random_range(0..self.tables.len());
        match self.random.random_range(0..20) {
            0..3 => self.create(Some(table)).await,
            3..8 => self.write(any).await,
            8 | 9 => self.write_as_another_engine(table).await,
            10 => self.import(table).await,
            11 | 12 => self.add_users_file(table),
            13 | 14 => self.add_orphan(table).await,
            15 => self.fork(table).await,
            16 => self.copy_or_move().await,
            _ => self.clean(any).await,
        }
    }

    /// In a directory of its own, or in or around that of the table `near`.
    async fn create(&mut self, near: Option<usize>) {
        let (name, warehouse) = (format!("t{}", self.fresh()), self.random.random_range(0..2));
        let own = self.warehouses[warehouse].0.join("default").join(&name);
        let near = near.map_or(own.clone(), |table| self.tables[table].home.clone());
        let (home, data) = match self.random.random_range(0..6) {
            0 => (own, None),
            1 => (self.root.join("outside").join(&name), None),
            2 => (near, None),
            3 => (near.join("data").join(&name), None),
            4 => (near.join(&name), None),
            _ => (own, Some(near.join("data"))),
        };
        println!("{name} at {}, with its data in {data:?}", home.display());
        let data = Vec::from_iter(data.as_deref().map(|path| ("write.data.path", path)));
        self.warehouses[warehouse].1.create_at(&name, &home, &data).await;
        self.tables.push(Held { warehouse, name, home, ids: Vec::new(), is_copy: false });
        let table = self.tables.len() - 1;
        let mode = MODES.choose(&mut self.random).unwrap();
        self.run(
            table,
            &format!("ALTER TABLE {{}} SET TBLPROPERTIES ('write.delete.mode' = '{mode}')"),
        )
        .await;
        self.insert(table).await;
        self.run(table, "ALTER TABLE {} UNSET TBLPROPERTIES ('write.data.path')").await;
    }

    async fn insert(&mut self, table: usize) {
        let ids = [self.fresh(), self.fresh()];
        self.run(table, &format!("INSERT INTO {{}} VALUES ({}), ({})", ids[0], ids[1])).await;
        if !self.tables[table].is_copy {
            self.tables[table].ids.extend(ids);
        }
    }

    async fn write(&mut self, table: usize) {
        match (
            self.random.random_range(0..4),
            self.tables[table].ids.choose(&mut self.random).copied(),
        ) {
            (0, _) | (_, None) => self.insert(table).await,
            (1, _) if !self.tables[table].is_copy => self.run(table, "OPTIMIZE {}").await,
            (_, Some(id)) => {
                self.run(table, &format!("DELETE FROM {{}} WHERE id = {id}")).await;
                let Held { ids, is_copy, .. } = &mut self.tables[table];
                ids.retain(|other| *is_copy || *other != id);
            }
        }
    }

    /// A file that is named as Java would, with the columns that all tables here have.
    async fn unstamped_file(&mut self, table: usize) -> (PathBuf, i64) {
        let (id, lake) = (self.fresh(), &self.warehouses[0].1);
        lake.sql(&format!("CREATE TABLE scrap AS SELECT {id} AS id")).await;
        let path = self.tables[table].home.join("data").join(writer_name());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::rename(local(lake.files("scrap").await[0].data().file_path()), &path).unwrap();
        lake.sql("DROP TABLE scrap").await;
        (path, id)
    }

    async fn add_file(&mut self, table: usize, path: &Path, id: i64) {
        let name = &self.tables[table].name;
        self.lake(table).import(name, path, DataFileBuilder::default().record_count(1)).await;
        self.tables[table].ids.push(id);
    }

    async fn write_as_another_engine(&mut self, table: usize) {
        let (path, id) = self.unstamped_file(table).await;
        self.add_file(table, &path, id).await;
    }

    async fn import(&mut self, table: usize) {
        let parquet = self
            .users_files
            .keys()
            .filter(|path| path.extension().is_some_and(|it| it == "parquet"));
        let Some(path) = parquet.choose(&mut self.random).cloned() else { return };
        if !self.tables[table].ids.contains(&-7) {
            let mapping = r#"'schema.name-mapping.default' = '[{"field-id": 1, "names": ["id"]}]'"#;
            self.run(table, &format!("ALTER TABLE {{}} SET TBLPROPERTIES ({mapping})")).await;
            self.add_file(table, &path, -7).await;
        }
    }

    fn add_users_file(&mut self, table: usize) {
        let (id, nth) = (uuid::Uuid::new_v4(), self.fresh());
        let names = [
            format!("x{nth}.parquet"),
            format!("{id}.parquet"),
            format!("part-0-{id}-c000.parquet"),
            format!("{id}.csv"),
        ];
        let directory = ["", "data", "data/raw", "metadata"].choose(&mut self.random).unwrap();
        let path =
            self.tables[table].home.join(directory).join(names.choose(&mut self.random).unwrap());
        plain_parquet(&path);
        self.users_files.insert(path.clone(), fs::read(path).unwrap());
    }

    async fn add_orphan(&mut self, table: usize) {
        let (mut path, _) = self.unstamped_file(table).await;
        match self.random.random_range(0..4) {
            0 => fs::write(&path, "PAR1 and no footer").unwrap(),
            // As our own writer leaves one, with the table's stamp.
            2 => {
                let uuid = self.lake(table).table(&self.tables[table].name).await.metadata().uuid();
                let name =
                    format!("{}-t{:08x}.parquet", uuid::Uuid::new_v4(), uuid.as_u128() as u32);
                let stamped = path.with_file_name(name);
                fs::rename(std::mem::replace(&mut path, stamped.clone()), stamped).unwrap();
            }
            1 => {
                let manifest = self.tables[table]
                    .home
                    .join(format!("metadata/{}-m0.avro", uuid::Uuid::new_v4()));
                fs::rename(std::mem::replace(&mut path, manifest.clone()), manifest).unwrap();
            }
            _ => {}
        }
        self.orphans.push(path);
    }

    /// Gives the table a second name in its catalog, as another engine can.
    async fn fork(&mut self, table: usize) {
        let name = format!("t{}", self.fresh());
        let (lake, Held { warehouse, home, ids, .. }) = (self.lake(table), &self.tables[table]);
        let file =
            lake.table(&self.tables[table].name).await.metadata_location().unwrap().to_owned();
        println!("{name} is {file}");
        // It is refused once the warehouse has a copy that holds the table too.
        if lake.catalog.register_table(&ident(&name), &file).await.is_ok() {
            self.tables.push(Held {
                warehouse: *warehouse,
                name,
                home: home.clone(),
                ids: ids.clone(),
                is_copy: false,
            });
        }
    }

    async fn copy_or_move(&mut self) {
        let (from, name) = (self.random.random_range(0..2), format!("w{}", self.fresh()));
        let (old, new) = (self.warehouses[from].0.canonicalize().unwrap(), self.root.join(name));
        println!("{} to {}", old.display(), new.display());
        #[cfg(unix)]
        if self.random.random() {
            fs::rename(&old, &new).unwrap();
            std::os::unix::fs::symlink(&new, &old).unwrap();
            self.warehouses[from].1 = self.warehouses[from].1.at(&new).await;
            return;
        }
        copy_directory(&old, &new);
        let copy = self.warehouses[from].1.at(&new).await;
        let warehouse = self.warehouses.len();
        self.warehouses.push((new, copy));
        // The copy has no files of the other tables, so they last only until the original's upkeep.
        let mut copied = Vec::new();
        for held in self.tables.iter().filter(|it| it.warehouse == from) {
            let files = self.warehouses[from]
                .1
                .sql(&format!("SELECT file_path FROM {}.files", held.name))
                .await;
            let mut paths = files.iter().map(|file| local(file)).chain([held.home.clone()]);
            if paths.all(|path| path.canonicalize().unwrap().starts_with(&old)) {
                let (name, home, ids) = (held.name.clone(), held.home.clone(), held.ids.clone());
                copied.push(Held { warehouse, name, home, ids, is_copy: true });
            }
        }
        self.tables.extend(copied);
    }

    async fn clean(&mut self, table: usize) {
        under(&self.root).iter().for_each(|path| age(path));
        let upkeep = [
            "VACUUM {} RETAIN 0 HOURS",
            "CALL system.expire_snapshots('{}', now())",
            "CALL system.remove_orphan_files('{}')",
        ];
        let upkeep = upkeep.choose(&mut self.random).unwrap();
        self.run(table, upkeep).await;
    }

    async fn check(&self) {
        for (table, Held { name, ids, .. }) in self.tables.iter().enumerate() {
            let mut expected = ids.clone();
            expected.sort_unstable();
            let found = self.lake(table).sql(&format!("SELECT id FROM {name} ORDER BY id")).await;
            assert_eq!(found, Vec::from_iter(expected.iter().map(i64::to_string)), "{name}");
        }
        for (path, content) in &self.users_files {
            assert_eq!(fs::read(path).ok().as_ref(), Some(content), "{}", path.display());
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn upkeep_takes_every_true_orphan_and_nothing_else() {
    let (mut orphans, seeds) =
        (0, std::env::var("PROPERTY_SEEDS").map_or(6, |it| it.parse().unwrap()));
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut world = World::new(seed).await;
        for _ in 0..STEPS {
            Box::pin(world.step()).await;
        }
        under(&world.root).iter().for_each(|path| age(path));
        for table in 0..world.tables.len() {
            world.run(table, "VACUUM {} RETAIN 0 HOURS").await;
        }
        world.check().await;
        assert_eq!(world.orphans.iter().find(|path| path.exists()), None);
        orphans += world.orphans.len();
    }
    assert!(orphans > 0);
}
