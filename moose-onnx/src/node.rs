//! One ONNX node, as the function that translates it sees it.

use std::cell::RefCell;

use moose_core::{Op, Result, Tensor, host};

use crate::program::{Program, Value};
use crate::proto;
use crate::translate::Walk;

/// The numbers that ONNX gives the kinds of attribute.
#[derive(Clone, Copy)]
enum Kind {
    Float = 1,
    Int = 2,
    Text = 3,
    Tensor = 4,
    Floats = 6,
    Ints = 7,
    Texts = 8,
}

pub struct Node<'a, 'p> {
    pub program: &'p Program,
    pub proto: &'a proto::Node,
    pub walk: &'a Walk<'a, 'p>,
    /// The version of the node's domain.
    pub opset: i64,
    pub inputs: Vec<Option<Value<'p>>>,
    /// The outputs after the first.
    pub further: RefCell<Vec<Value<'p>>>,
}

impl<'p> Node<'_, 'p> {
    pub fn optional(&self, index: usize) -> Option<Value<'p>> {
        self.inputs.get(index).copied().flatten()
    }

    pub fn input(&self, index: usize) -> Result<Value<'p>> {
        self.optional(index).ok_or_else(|| error!("input {} is missing", index + 1))
    }

    pub fn all(&self) -> Result<Vec<Value<'p>>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    /// `op` of all the inputs.
    pub fn direct(&self, op: Op) -> Result<Value<'p>> {
        self.program.apply(op, &self.all()?)
    }

    /// Whether the model reads its output at `index`.
    pub fn is_needed(&self, index: usize) -> bool {
        self.proto.output.get(index).is_some_and(|name| self.walk.needed.contains(name.as_str()))
    }

    /// Gives the next output.
    pub fn also(&self, output: Value<'p>) {
        self.further.borrow_mut().push(output);
    }

    /// An input that shapes the computation. If it follows from sizes, a run with others is refused.
    pub fn constant(&self, index: usize) -> Result<Option<Tensor>> {
        self.optional(index).map(Value::settled).transpose()
    }

    /// Integers that early opsets give as the attribute `name`, and later ones as an input.
    pub fn listed(&self, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        match self.constant(index)? {
            Some(tensor) => Ok(Some(host::to::<i64>(&tensor).into_owned())),
            None => self.ints(name),
        }
    }

    /// One integer, as `listed` gives several.
    pub fn single(&self, name: &str, index: usize) -> Result<Option<i64>> {
        match self.constant(index)? {
            Some(tensor) if tensor.len() == 1 => Ok(Some(host::to::<i64>(&tensor)[0])),
            Some(_) => bail!("input {} must be one number", index + 1),
            None => Ok(self.attribute(name, Kind::Int)?.map(|found| found.i())),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.proto.attribute.iter().any(|attribute| attribute.name() == name)
    }

    fn attribute(&self, name: &str, kind: Kind) -> Result<Option<&proto::Attribute>> {
        let found = self.proto.attribute.iter().find(|attribute| attribute.name() == name);
        ensure!(
            found.is_none_or(|found| found.r#type() == kind as i32),
            "attribute `{name}` has the wrong type"
        );
        Ok(found)
    }

    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.attribute(name, Kind::Int)?.map_or(default, |found| found.i()))
    }

    pub fn needed_int(&self, name: &str) -> Result<i64> {
        ensure!(self.has(name), "attribute `{name}` is missing");
        self.int(name, 0)
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    pub fn float(&self, name: &str, default: f64) -> Result<f64> {
        Ok(self.attribute(name, Kind::Float)?.map_or(default, |found| found.f().into()))
    }

    pub fn text(&self, name: &str, default: &str) -> Result<String> {
        let found = self.attribute(name, Kind::Text)?;
        Ok(found.map_or(default.into(), |found| String::from_utf8_lossy(found.s()).into()))
    }

    pub fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok(self.attribute(name, Kind::Ints)?.map(|found| found.ints.clone()))
    }

    pub fn texts(&self, name: &str) -> Result<Vec<String>> {
        let all = self.attribute(name, Kind::Texts)?.into_iter().flat_map(|found| &found.strings);
        Ok(all.map(|text| String::from_utf8_lossy(text).into()).collect())
    }

    pub fn tensor(&self, name: &str) -> Result<Option<Tensor>> {
        let stored = self.attribute(name, Kind::Tensor)?.and_then(|found| found.t.as_ref());
        stored.map(|stored| self.walk.reader.read(stored)).transpose()
    }

    /// The elements of a tensor attribute, or none.
    pub fn numbers(&self, name: &str) -> Result<Vec<f64>> {
        Ok(self.tensor(name)?.map_or(vec![], |tensor| host::to::<f64>(&tensor).into_owned()))
    }

    /// A list of floats, which may be given more precisely as `name_as_tensor`, or none.
    pub fn floats(&self, name: &str) -> Result<Vec<f64>> {
        match self.attribute(name, Kind::Floats)? {
            Some(found) if !found.floats.is_empty() => {
                Ok(found.floats.iter().map(|&x| x.into()).collect())
            }
            _ => self.numbers(&format!("{name}_as_tensor")),
        }
    }
}
