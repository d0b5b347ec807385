//! A copied, moved or restored catalog does no harm to the table's real holder.

use std::fs;
use std::path::PathBuf;

use iceberg_txn::Catalog;

use crate::lake::*;

const VACUUM: &str = "VACUUM t RETAIN 0 HOURS";

/// A warehouse `prod` with a table `t` of two snapshots, and the directory around it.
async fn prod(location: &str) -> (Lake, PathBuf) {
    let outer = Lake::new(MODES[0]).await;
    let root = outer.directory.path().canonicalize().unwrap().join("disk");
    let (prod, location) =
        (outer.at(&root.join("prod")).await, location.replace("ROOT", root.to_str().unwrap()));
    prod.script(&format!("CREATE TABLE t {location} AS SELECT 0 AS id; UPDATE t SET id = 1")).await;
    (prod, root)
}

#[tokio::test]
async fn a_copy_of_a_warehouse_can_be_read_and_made_its_own_but_not_written() {
    for location in ["", "LOCATION 'ROOT/elsewhere'"] {
        let (prod, root) = prod(location).await;
        copy_directory(&root.join("prod"), &root.join("copy"));
        let (copy, home) = (prod.at(&root.join("copy")).await, prod.home("t").await);
        let before = under(&home);
        before.iter().for_each(|path| age(path));
        for statement in [
            "UPDATE t SET id = 2",
            VACUUM,
            "CALL system.remove_orphan_files('t')",
            "ALTER TABLE t ADD COLUMN x INT",
        ] {
            let error = copy.error(statement).await;
            let has = |name| error.contains(root.join(name).to_str().unwrap());
            assert!(has("prod") && has("copy") && error.contains("CREATE TABLE"), "{error}");
        }
        copy.script(&format!(
            "ALTER TABLE t RENAME TO old; CREATE TABLE t AS SELECT * FROM old; DROP TABLE old; UPDATE t SET id = id + 1; {VACUUM}"
        ))
        .await;
        assert_eq!(copy.sql("SELECT id FROM t").await, ["2"]);
        assert_eq!(under(&home), before);
        assert!(!prod.sql(VACUUM).await.is_empty());
    }
}

#[tokio::test]
async fn a_copy_that_cannot_find_its_original_deletes_nothing_until_it_is_told_to() {
    let (prod, root) = prod("LOCATION 'ROOT/elsewhere'").await;
    // The clock of file times ticks only every few milliseconds.
    tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    fs::create_dir(root.join("copy")).unwrap();
    fs::copy(root.join("prod/catalog.db"), root.join("copy/catalog.db")).unwrap();
    let copy = prod.at(&root.join("copy")).await;

    let error = copy.error(&format!("UPDATE t SET id = 2; {VACUUM}")).await;
    assert!(error.contains("may be a copy"), "{error}");
    assert_eq!(prod.sql("SELECT id FROM t").await, ["1"]);
    copy.sql("ALTER TABLE t SET TBLPROPERTIES ('gc.enabled' = 'true')").await;
    assert!(!copy.sql(VACUUM).await.is_empty());
}

#[tokio::test]
async fn a_backup_is_read_from_its_own_files() {
    let (prod, root) = prod("").await;
    copy_directory(&root.join("prod"), &root.join("backup"));
    prod.script(&format!("UPDATE t SET id = 2; {VACUUM}")).await;
    assert_eq!(prod.at(&root.join("backup")).await.sql("SELECT id FROM t").await, ["1"]);
}

#[tokio::test]
async fn a_copy_that_has_already_written_into_the_original_stops() {
    let (prod, root) = prod("").await;
    copy_directory(&root.join("prod"), &root.join("copy"));
    prod.sql("UPDATE t SET id = 2").await;
    // Now the copy's current metadata file is only in the original.
    fs::copy(root.join("prod/catalog.db"), root.join("copy/catalog.db")).unwrap();
    let error = prod.at(&root.join("copy")).await.error(VACUUM).await;
    assert!(error.contains(root.join("prod").to_str().unwrap()), "{error}");
}

#[cfg(unix)]
#[tokio::test]
async fn a_moved_warehouse_says_how_to_go_on() {
    let (prod, root) = prod("").await;
    let (old, new) = (root.join("prod"), root.join("moved"));
    fs::rename(&old, &new).unwrap();
    let moved = prod.at(&new).await;
    let error = moved.error("SELECT * FROM t").await;
    assert!(
        error.contains(&format!("make {} a symbolic link to {}", old.display(), new.display())),
        "{error}"
    );
    std::os::unix::fs::symlink(&new, &old).unwrap();
    assert_eq!(
        moved.script(&format!("UPDATE t SET id = 2; {VACUUM}; SELECT id FROM t")).await,
        ["2"]
    );
}

#[tokio::test]
async fn a_catalog_that_is_behind_the_table_deletes_nothing() {
    for commits in [1, 3] {
        let (prod, root) = prod("").await;
        let (database, saved) = (root.join("prod/catalog.db"), root.join("saved"));
        fs::copy(&database, &saved).unwrap();
        for _ in 0..commits {
            prod.sql("UPDATE t SET id = id + 1").await;
        }
        let latest = prod.table("t").await.metadata_location().unwrap().to_owned();
        fs::rename(&saved, &database).unwrap();
        let restored = prod.at(&root.join("prod")).await;
        let before = under(&root);
        before.iter().for_each(|path| age(path));
        for statement in [VACUUM, "VACUUM t", "CALL system.expire_snapshots('t', now())"] {
            let error = restored.error(statement).await;
            assert!(error.contains(latest.trim_start_matches("file://")), "{error}");
        }
        assert_eq!(under(&root), before);

        // One commit ahead is all that a killed writer leaves. Nothing builds on a failed commit.
        restored.script(&format!("UPDATE t SET id = 9; {VACUUM}")).await;
        assert_eq!(local(&latest).exists(), commits > 1);
    }
}

#[tokio::test]
async fn a_table_gets_no_second_holder_that_we_can_see() {
    let (prod, root) = prod("").await;
    let file = prod.table("t").await.metadata_location().unwrap().to_owned();
    let register = format!("CALL system.register_table('twin', '{file}')");
    assert!(prod.error(&register).await.contains("default.t is that table already"));
    assert!(prod.at(&root.join("other")).await.error(&register).await.contains("prod"));
}

#[tokio::test]
async fn two_catalogs_that_hold_one_table_spare_each_other() {
    for is_registered_by_us in [true, false] {
        // Outside both warehouses, so that neither catalog can find the other.
        let (first, root) = prod("LOCATION 'ROOT/elsewhere'").await;
        let second = first.at(&root.join("second")).await;
        let file = first.table("t").await.metadata_location().unwrap().to_owned();
        if is_registered_by_us {
            second.sql(&format!("CALL system.register_table('t', '{file}')")).await;
            assert!(second.error(VACUUM).await.contains("gc.enabled"));
        } else {
            second.catalog.register_table(&ident("t"), &file).await.unwrap();
            second.sql("INSERT INTO t VALUES (5)").await;
        }
        let rows = second.sql("SELECT id FROM t ORDER BY id").await;
        first.sql("UPDATE t SET id = 2").await;
        under(&root).iter().for_each(|path| age(path));
        first.sql(VACUUM).await;
        assert_eq!(second.sql("SELECT id FROM t ORDER BY id").await, rows);
    }
}

#[tokio::test]
async fn a_registered_copy_of_a_tables_directory_deletes_nothing() {
    let (prod, root) = prod("LOCATION 'ROOT/elsewhere'").await;
    copy_directory(&root.join("elsewhere"), &root.join("copied"));
    let file = prod.table("t").await.metadata_location().unwrap().replace("elsewhere", "copied");
    let other = prod.at(&root.join("other")).await;
    other.catalog.register_table(&ident("t"), &file).await.unwrap();
    assert!(other.error(VACUUM).await.contains("is a copy of"));
}
