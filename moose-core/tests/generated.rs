//! The documents that follow from the table of operators are current.

use std::path::Path;

use moose_core::graph::{json_schema, operator_reference};

#[test]
fn the_schema_and_the_reference_are_current() {
    for (name, text) in
        [("graph.schema.json", json_schema()), ("operators.md", operator_reference())]
    {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(name);
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(&path, &text).unwrap();
        }
        assert!(
            std::fs::read_to_string(&path).unwrap() == text,
            "docs/{name} is stale; run this test with UPDATE_DOCS=1"
        );
    }
}
