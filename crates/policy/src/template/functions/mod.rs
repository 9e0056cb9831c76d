//! The functions of templates: Go's own, Open Cluster Management's, and those of Sprig that policies use.

mod builtin;
mod encoding;
mod lists;
mod lookups;
mod maps;
mod numbers;
mod text;
mod times;
mod versions;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::LazyLock;

use waveguide_api::Time;

use super::value::{Heap, MapId, Outcome, Value};
use super::{Library, Miss, Program, Side};
pub use versions::compare_versions;

/// No limit on the number of arguments.
const ANY: usize = usize::MAX;

/// Its names, the fewest and most arguments, and its body.
type Function = (&'static str, usize, usize, fn(&mut Call) -> Outcome);

static FUNCTIONS: LazyLock<HashMap<&str, &Function>> = LazyLock::new(|| {
    let all = [
        builtin::ALL,
        encoding::ALL,
        lists::ALL,
        lookups::ALL,
        maps::ALL,
        numbers::ALL,
        text::ALL,
        times::ALL,
        versions::ALL,
    ];
    all.into_iter().flatten().flat_map(|function| function.0.split(' ').map(move |name| (name, function))).collect()
});

pub struct Call<'a> {
    pub program: &'a Program,
    pub library: Library<'a>,
    pub heap: &'a mut Heap,
    pub now: Time,
    /// The offset of the function's name.
    pub at: usize,
    pub arguments: &'a [Value],
}

/// Sprig's `mustX` is `X` with an error in place of a panic, and here nothing panics.
fn find(name: &str) -> Option<&'static Function> {
    FUNCTIONS.get(name).copied().or_else(|| {
        let (first, rest) = name.strip_prefix("must")?.split_at_checked(1)?;
        FUNCTIONS.get((first.to_lowercase() + rest).as_str()).copied()
    })
}

pub fn is_defined(name: &str, side: Side) -> bool {
    match name {
        "and" | "or" => true,
        "protect" => side == Side::Hub,
        "skipObject" => side == Side::Cluster,
        _ => find(name).is_some(),
    }
}

pub fn names(side: Side) -> impl Iterator<Item = &'static str> {
    FUNCTIONS.keys().copied().filter(move |name| is_defined(name, side))
}

pub fn call(name: &str, mut call: Call) -> Outcome {
    let (_, least, most, body) = *find(name).ok_or_else(|| format!("function {name:?} not defined"))?;
    let given = call.arguments.len();
    if !(least..=most).contains(&given) {
        let wanted = match most {
            ANY => format!("at least {least}"),
            _ if most == least => least.to_string(),
            _ => format!("{least} to {most}"),
        };
        return Err(format!("wrong number of args for {name}: want {wanted} got {given}").into());
    }
    let result = body(&mut call).and_then(|value| call.heap.pay_for(&value).map(|()| value));
    result.map_err(|miss| match miss {
        Miss::Refused(why) => format!("error calling {name}: {why}").into(),
        not_yet => not_yet,
    })
}

fn expected(what: &str, found: &Value) -> Miss {
    match found {
        Value::Nil => format!("invalid value; expected {what}").into(),
        _ => format!("wrong type for value; expected {what}; got {}", found.go_type()).into(),
    }
}

fn yields(value: impl Into<Value>) -> Outcome {
    Ok(value.into())
}

impl<'a> Call<'a> {
    fn any(&self, index: usize) -> &'a Value {
        &self.arguments[index]
    }

    fn text(&mut self, index: usize) -> Outcome<&'a str> {
        self.heap.pay_for(self.any(index))?;
        match self.any(index) {
            Value::Text(text) => Ok(text),
            other => Err(expected("string", other)),
        }
    }

    fn int(&self, index: usize) -> Outcome<i64> {
        match self.any(index) {
            Value::Int(number) => Ok(*number),
            Value::Float(number) if number.fract() == 0.0 => Ok(*number as i64),
            other => Err(expected("int", other)),
        }
    }

    fn count(&self, index: usize) -> Outcome<usize> {
        usize::try_from(self.int(index)?).map_err(|_| "the count is negative".into())
    }

    fn list(&mut self, index: usize) -> Outcome<&'a [Value]> {
        self.heap.pay_for(self.any(index))?;
        match self.any(index) {
            Value::List(items, _) => Ok(items),
            other => Err(expected("a list", other)),
        }
    }

    fn map(&self, index: usize) -> Outcome<MapId> {
        match self.any(index) {
            Value::Map(map) => Ok(*map),
            other => Err(expected("a map", other)),
        }
    }

    fn printed(&mut self, index: usize) -> Outcome<Rc<str>> {
        self.heap.pay_for(self.any(index))?;
        self.heap.print(self.any(index))
    }

    /// Each value but nil, printed.
    fn texts(&mut self, values: &[Value]) -> Outcome<Vec<Rc<str>>> {
        let present = values.iter().filter(|value| !matches!(value, Value::Nil));
        present.map(|value| self.heap.pay_for(value).and_then(|()| self.heap.print(value))).collect()
    }
}
