//! Spark's schema of a table, which Spark reads in place of the file's own.

use indexmap::IndexMap;
use moose_core::{DType, Tensor};
use serde_json::{Value, json};

use crate::error::{Result, bail};
use crate::table;

pub(super) const KEY: &str = "org.apache.spark.sql.parquet.row.metadata";

/// The schema once the table has `columns`.
pub(super) fn updated(text: &str, columns: &IndexMap<String, Tensor>) -> Result<String> {
    let mut schema: Value = serde_json::from_str(text).unwrap_or_default();
    let Some(Value::Array(fields)) = schema.get_mut("fields") else {
        bail!("its Spark schema is corrupt");
    };
    for (name, tensor) in columns {
        // Spark has no unsigned types, and reads each as the next wider one.
        let kind = match tensor.dtype() {
            DType::Bool => "boolean",
            DType::Int8 => "byte",
            DType::Int16 | DType::Uint8 => "short",
            DType::Int32 | DType::Uint16 => "integer",
            DType::Int64 | DType::Uint32 => "long",
            DType::Uint64 => "decimal(20,0)",
            DType::Bfloat16 | DType::Float32 => "float",
            DType::Float64 => "double",
            DType::String => "string",
            DType::Float16 => bail!("it is a table of Spark's, which has no float16"),
        };
        let place = fields.iter().position(|field| field["name"] == **name);
        let field = json!({"name": name, "type": kind, "nullable": true, "metadata": {}});
        table::put(fields, place, field);
    }
    Ok(schema.to_string())
}
