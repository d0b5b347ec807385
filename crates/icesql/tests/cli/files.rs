//! Change files as people save them.

use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use futures::{StreamExt, TryStreamExt, stream};

use crate::icesql;

const TABLE: &str = "CREATE TABLE t (code STRING, n INT, due DATE, price DECIMAL(20, 2));
    INSERT INTO t VALUES ('007', 1, NULL, 1), ('7', 2, NULL, 2)";
const CSV: &str = "code,n,due,price\n007,5,2024-03-01,123456789012345678.91\n1e3,,,0.10\n";
const JSON: &str = r#"{"code":"007","n":5,"due":"2024-03-01","price":123456789012345678.91}
{"code":"1e3","n":null,"price":0.10}
"#;
const BEFORE: &str = "code,n,due,price\n007,1,,1.00\n7,2,,2.00\n";
const AFTER: &str =
    "code,n,due,price\n007,5,2024-03-01,123456789012345678.91\n1e3,,,0.10\n7,2,,2.00\n";

/// The errors of `statement`, and the table after it.
fn run(files: &[(&str, &[u8])], statement: &str) -> (String, String) {
    let directory = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        std::fs::write(directory.path().join(name), bytes).unwrap();
    }
    let (_, _, errors) = icesql(directory.path(), &["-q", "-c", TABLE, statement], "");
    (errors, icesql(directory.path(), &["-q", "-c", "SELECT * FROM t ORDER BY code"], "").1)
}

fn upsert(source: &str) -> String {
    format!(
        "MERGE INTO t USING '{source}' s ON t.code = s.code
        WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    )
}

fn gzip(text: &str) -> Vec<u8> {
    let plain = stream::iter([Ok(text.to_owned().into())]).boxed();
    let packed = FileCompressionType::GZIP.convert_to_compress_stream(plain).unwrap();
    futures::executor::block_on(packed.try_collect::<Vec<_>>()).unwrap().concat()
}

#[test]
fn every_form_of_a_file_gives_the_same_table() {
    let windows = |text: &str| format!("\u{feff}\n{text}\n").replace('\n', "\r\n\r\n");
    let forms: [(&str, Vec<u8>); 20] = [
        ("a.csv", CSV.into()),
        ("A.CSV", CSV.replace("code,n,due", "Code,N,DUE").into()),
        ("a.csv", windows(CSV).into()),
        ("a.csv", CSV.replace('\n', "\r").into()),
        ("a.csv", CSV.replace(',', ";").into()),
        ("a.csv", format!("sep=;\n{CSV};;;\n").replace(',', ";").into()),
        ("a.csv", CSV.replace(',', ", ").into()),
        ("a.csv", CSV.replace('\n', ",\n").into()),
        ("a.csv", CSV.replace("007,5", "\"007\",5.0").trim_end().into()),
        ("a.csv", "price,due,n,code\n0.1,,,1e3\n123456789012345678.91,2024-03-01,5,007".into()),
        ("a.tsv", CSV.replace(',', "\t").into()),
        ("a.txt", windows(CSV).encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("a.CSV.GZ", gzip(&windows(CSV))),
        ("a.csv.gz", [gzip(&CSV[..30]), gzip(&CSV[30..])].concat()),
        ("a.jsonl", JSON.into()),
        ("a.NDJSON", windows(&JSON.replacen("code", "CODE", 1)).into()),
        ("a.json", format!("[\n{}]", JSON.replacen('\n', ",\n", 1)).into()),
        ("a.json.gz", gzip(JSON)),
        ("a.jsonl", format!("null\n{JSON}null\n").into()),
        ("a.jsonl", JSON.replace("123456789012345678.91", "1.2345678901234567891E+17").into()),
    ];
    for (nth, (name, bytes)) in forms.iter().enumerate() {
        assert_eq!(run(&[(name, bytes)], &upsert(name)), (String::new(), AFTER.into()), "{nth}");
    }
}

#[test]
fn a_file_that_could_be_misread_is_refused_by_name_and_cause() {
    let with = |row: &str| format!("{CSV}{row}").into_bytes();
    let packed = gzip(CSV);
    let cases: [(&str, Vec<u8>, &str); 30] = [
        ("a.csv", Vec::new(), "it is empty"),
        ("a.csv", CSV.split_once('\n').unwrap().1.into(), "it needs a header"),
        ("a.csv", format!("Changes\n{CSV}").into(), "line 1 may be a title"),
        ("a.csv", format!("Changes,,,\n{CSV}").into(), "line 1 may be a title"),
        ("a.csv", format!("Item,,Order,\n{CSV}").into(), "line 1 may be a title"),
        ("a.csv", CSV.replace("due", "N").into(), "the column N twice"),
        ("a.csv", "code,n;due\na,1;2\n".into(), "its delimiter may be"),
        ("a.csv", with("x,1,\n"), "line 4 has 3 fields"),
        ("a.csv", format!("{CSV}\nx,1,\n").replace('\n', "\r").into(), "line 5 has 3 fields"),
        ("a.csv", format!("{CSV}\nx,1,\n").replace('\n', "\r\n").into(), "line 5 has 3 fields"),
        ("a.csv", format!("{CSV}\nx,1,\n").replacen('\n', "\r", 1).into(), "line 5 has 3 fields"),
        ("a.csv", with(CSV), "line 4 repeats the header"),
        ("a.csv", with("x,1,,\"1\ny,2,,2\n"), "line 4 has a quote that is not closed"),
        ("a.csv", [with("caf"), b"\xe9,1,,1".into()].concat(), "line 4 is not UTF-8"),
        ("a.csv", with("x,1.5,,1"), "line 4 has \"1.5\" in column n"),
        ("a.csv", with("x,-12.000,,1"), "column n: its point may separate thousands"),
        ("a.csv", with("x,3000000000,,1"), "line 4 has \"3000000000\" in column n"),
        ("a.csv", with("x,1,01/02/2024,1"), "line 4 has \"01/02/2024\" in column due"),
        ("a.csv", with("x,1,2024-01-01 15:00:00,1"), "in column due: it takes a date"),
        ("a.csv", with("\u{feff}CODE,N,due,price"), "line 4 repeats the header"),
        ("a.csv", with("x,1,,\"1,5\""), "line 4 has \"1,5\" in column price"),
        ("a.csv", with("x,1,,E0"), "line 4 has \"E0\" in column price"),
        ("a.csv", with("x,1,,1.23457E+11"), "in column price: a spreadsheet has"),
        ("a.csv", "a,".repeat(10_000).into(), "over 10000 columns"),
        ("a.json", "null\n".into(), "it has no records"),
        ("a.csv.gz", packed[..packed.len() - 12].into(), ""),
        ("a.json", "[]".into(), "it has no records"),
        ("a.json", JSON[..JSON.len() - 5].into(), "invalid JSON"),
        ("a.json", JSON.replace("\"n\":null", "\"Code\":1").into(), "line 2 has Code twice"),
        ("a.json", format!("{JSON}[1]").into(), "line 3 is not an object"),
    ];
    for (name, bytes, cause) in cases {
        let (errors, table) = run(&[(name, &bytes)], &upsert(name));
        assert!(errors.starts_with(&format!("error: cannot read {name}: ")), "{cause}: {errors}");
        assert!(errors.contains(cause), "{cause}: {errors}");
        assert_eq!(table, BEFORE);
    }
}

#[test]
fn exponents_go_into_decimals() {
    let file = b"code,price\na,1.0E7\nb,-1.5e+3\nc,12345E-2\nd,1.2345E+03\ne,5e-2\n";
    let insert = "DELETE FROM t; INSERT INTO t (code, price) SELECT * FROM 'a.csv'";
    let rows = "a,,,10000000.00\nb,,,-1500.00\nc,,,123.45\nd,,,1234.50\ne,,,0.05\n";
    let expected = (String::new(), format!("code,n,due,price\n{rows}"));
    assert_eq!(run(&[("a.csv", file)], insert), expected);
}

#[test]
fn a_record_past_the_size_limit_is_refused() {
    let mebibyte = gzip(&"a".repeat(1 << 20));
    for (name, start) in [("a.csv.gz", "code\n"), ("a.json.gz", "{\"code\":\"")] {
        let file = [gzip(start), mebibyte.repeat(1000)].concat();
        let (errors, table) = run(&[(name, &file)], &upsert(name));
        assert!(errors.contains("is over 64 MiB"), "{errors}");
        assert_eq!(table, BEFORE);
    }
}

#[test]
fn a_small_record_cannot_spread_over_the_memory() {
    let members = Vec::from_iter((0..900).map(|nth| format!("\"m{nth}\":1"))).join(",");
    let sparse = format!("{{\"a\":[{}{{{members}}}]}}", "{},".repeat(200_000));
    let (errors, _) = run(&[("a.json", sparse.as_bytes())], "SELECT a[0].m0 FROM 'a.json'");
    assert!(errors.contains("string"), "it is kept as text: {errors}");
    let wide = [gzip("code"), gzip(&",".repeat(1 << 20)).repeat(60)].concat();
    let (errors, _) = run(&[("a.csv.gz", &wide)], &upsert("a.csv.gz"));
    assert!(errors.contains("line 1 has over 10000 columns"), "{errors}");
}

#[test]
fn the_files_of_a_pattern_are_matched_by_their_headers() {
    let first = ("1.csv", "code,n,due,price\n1e3,,,0.10".as_bytes());
    let second = ("2.csv", "N;price;due;code\n5;123456789012345678.91;2024-03-01;007".as_bytes());
    assert_eq!(run(&[first, second], &upsert("*.csv")), (String::new(), AFTER.into()));
    let (errors, table) = run(&[first, ("2.csv", b"code,n\n007,5")], &upsert("*.csv"));
    assert!(errors.contains("2.csv of *.csv: it lacks the column due"), "{errors}");
    assert_eq!(table, BEFORE);
}

#[test]
fn the_last_row_has_a_say_in_a_columns_type() {
    let directory = tempfile::tempdir().unwrap();
    let text = format!("a,b,c\n{}1.5,007,x\n", "1,7,1\n".repeat(20_000));
    std::fs::write(directory.path().join("a.csv"), text).unwrap();
    let query = "SELECT max(a) AS a, min(b) AS b, max(c) AS c FROM 'a.csv'";
    assert_eq!(icesql(directory.path(), &["-q", "-c", query], "").1, "a,b,c\n1.5,007,x\n");
}

#[test]
fn an_index_or_a_stray_column_needs_no_name() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("a.csv"), ",,a,b,\n0,1,x,y,z\n").unwrap();
    let (_, output, _) = icesql(directory.path(), &["-q", "-c", "SELECT * FROM 'a.csv'"], "");
    assert_eq!(output, "column_1,column_2,a,b,column_5\n0,1,x,y,z\n");
}

#[test]
fn json_fills_structs_lists_and_maps() {
    let directory = tempfile::tempdir().unwrap();
    let record = r#"{"s":{"Zip":"01"},"l":[1,null],"m":{"k":2}}"#;
    std::fs::write(directory.path().join("a.json"), record).unwrap();
    let script = "CREATE TABLE t (s STRUCT<n: INT, zip: STRING>, l ARRAY<INT>, m MAP<STRING, INT>);
        MERGE INTO t USING 'a.json' j ON false WHEN NOT MATCHED THEN INSERT *; SELECT * FROM t";
    let (_, output, errors) = icesql(directory.path(), &["-q", "--format", "nd-json"], script);
    assert!(output.ends_with(&format!("{}\n", record.replace("Zip", "zip"))), "{output}{errors}");
}

#[test]
fn parquet_is_a_source() {
    let copy = "COPY (SELECT * FROM 'a.csv') TO 'a.parquet'";
    let statement = format!("{copy}; {}", upsert("a.parquet"));
    assert_eq!(run(&[("a.csv", CSV.as_bytes())], &statement), (String::new(), AFTER.into()));
}

#[test]
fn a_zero_byte_part_is_an_error_that_names_it() {
    for format in ["parquet", "json"] {
        let directory = tempfile::tempdir().unwrap();
        let run = |sql: &str| crate::icesql(directory.path(), &["-q", "-c", sql], "");
        run(&format!(
            "CREATE TABLE t AS SELECT * FROM range(2) r (id); COPY (SELECT 0 AS id) TO 'parts/a.{format}'"
        ));
        for name in ["_SUCCESS".to_owned(), format!("b.{format}")] {
            std::fs::write(directory.path().join("parts").join(name), "").unwrap();
        }
        let declare = format!("CREATE EXTERNAL TABLE e STORED AS {format} LOCATION 'parts/';");
        let pattern = format!("'parts/*.{format}'");
        let alone = format!(
            "CREATE EXTERNAL TABLE e (id BIGINT) STORED AS {format} LOCATION 'parts/b.{format}';"
        );
        for (first, source) in [("", "'parts/'"), ("", &pattern), (&declare, "e"), (&alone, "e")] {
            let (status, _, errors) = run(&format!(
                "{first} MERGE INTO t USING {source} s ON t.id = s.id WHEN NOT MATCHED BY SOURCE THEN DELETE"
            ));
            assert!(
                status == 1 && errors.contains(&format!("b.{format} is empty")),
                "{source}: {errors}"
            );
        }
        assert_eq!(run("SELECT count(*) AS n FROM t").1, "n\n2\n");
    }
}
