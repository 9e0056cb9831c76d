//! Runs a syntax tree by the rules of Go's `text/template`.

use gotmpl::parse::{BranchNode, CommandNode, Expr, ListNode, Node, Number, PipeNode};
use waveguide_api::Time;

use super::functions::{self, Call};
use super::layout::Mode;
use super::value::{Heap, Outcome, Value, fits};
use super::{Failure, Library, Miss, Program, Query, Trace};

/// Of blocks and of calls to defined templates, which may recurse.
const MAX_NESTING: usize = 100;

#[derive(PartialEq)]
enum Flow {
    Next,
    Break,
    Continue,
}

struct Run<'a> {
    program: &'a Program,
    library: Library<'a>,
    heap: Heap,
    now: Time,
    output: String,
    variables: Vec<(&'a str, Value)>,
    nesting: usize,
    /// Where the `template` action is that output goes to, if one is running.
    caller: Option<Mode>,
    /// The offset of what is being evaluated, for errors.
    at: usize,
}

pub fn run<'a>(program: &'a Program, library: Library<'a>, now: Time) -> (Result<String, Failure>, Trace) {
    let (heap, output, variables) = Default::default();
    let mut run = Run { program, library, heap, now, output, variables, nesting: 0, caller: None, at: 0 };
    let result = match run.start() {
        Ok(_) => Ok(run.output),
        Err(Miss::NotYet(query)) => Err(Failure::NotYet(query)),
        Err(Miss::Refused(why)) => Err(Failure::Fault(program.layout.fault(run.at, &why))),
    };
    (result, run.heap.trace)
}

impl<'a> Run<'a> {
    fn start(&mut self) -> Outcome<Flow> {
        let context = (self.library)(&Query::default())?;
        let dot = self.heap.answer(Query::default(), context)?;
        self.variables.push(("$", dot.clone()));
        self.list(&self.program.tree, &dot)
    }

    fn write(&mut self, text: &str) -> Outcome<()> {
        fits(self.output.len() + text.len())?;
        self.output += text;
        Ok(())
    }

    /// A block, whose variables end with it.
    fn list(&mut self, list: &'a ListNode, dot: &Value) -> Outcome<Flow> {
        if self.nesting == MAX_NESTING {
            return Err(format!("the template exceeds the limit of {MAX_NESTING} nested blocks and calls").into());
        }
        let (outer, mut flow) = (self.variables.len(), Flow::Next);
        self.nesting += 1;
        for node in &list.nodes {
            flow = self.node(node, dot)?;
            if flow != Flow::Next {
                break;
            }
        }
        self.nesting -= 1;
        self.variables.truncate(outer);
        Ok(flow)
    }

    fn node(&mut self, node: &'a Node, dot: &Value) -> Outcome<Flow> {
        self.heap.spend(1)?;
        let program = self.program;
        match node {
            Node::Text(text) => self.write(&text.text)?,
            Node::Action(action) => {
                let value = self.declare(&action.pipe, dot)?;
                if action.pipe.decl.is_empty() {
                    let text = if let Value::Nil = value { "<no value>".into() } else { self.heap.print(&value)? };
                    let mode = self.caller.unwrap_or(program.spot(action.pos.offset).mode);
                    fits(text.len())?;
                    self.write(&mode.fit(&text))?;
                }
            }
            Node::If(branch) | Node::With(branch) => {
                let (outer, value) = (self.variables.len(), self.declare(&branch.pipe, dot)?);
                let flow = match self.heap.is_true(&value)? {
                    true => self.list(&branch.body, if let Node::With(_) = node { &value } else { dot }),
                    false => self.otherwise(branch, dot),
                };
                self.variables.truncate(outer);
                return flow;
            }
            Node::Range(branch) => return self.range(branch, dot),
            Node::Template(call) => {
                let dot = call.pipe.as_ref().map_or(Ok(Value::Nil), |pipe| self.pipe(pipe, dot))?;
                let body = program.defined.get(call.name.as_str());
                let body = body.ok_or_else(|| format!("template {:?} not defined", call.name))?;
                let variables = std::mem::replace(&mut self.variables, vec![("$", dot.clone())]);
                let caller = self.caller.replace(self.caller.unwrap_or(program.spot(call.pos.offset).mode));
                self.list(body, &dot)?;
                (self.variables, self.caller) = (variables, caller);
            }
            Node::List(list) => return self.list(list, dot),
            Node::Break(_) => return Ok(Flow::Break),
            Node::Continue(_) => return Ok(Flow::Continue),
            Node::Define(_) => {}
        }
        Ok(Flow::Next)
    }

    fn otherwise(&mut self, branch: &'a BranchNode, dot: &Value) -> Outcome<Flow> {
        branch.else_body.as_ref().map_or(Ok(Flow::Next), |body| self.list(body, dot))
    }

    fn range(&mut self, branch: &'a BranchNode, dot: &Value) -> Outcome<Flow> {
        let turns: Box<dyn Iterator<Item = (Value, Value)>> = match self.pipe(&branch.pipe, dot)? {
            Value::List(items, _) => {
                Box::new((0..items.len()).map(move |at| (Value::Int(at as i64), items[at].clone())))
            }
            Value::Map(map) => Box::new(self.heap.entries(map)?.into_iter().map(|(key, it)| (Value::Text(key), it))),
            Value::Int(count) => Box::new((0..count).map(|at| (Value::Int(at), Value::Int(at)))),
            Value::Nil => Box::new(std::iter::empty()),
            other => return Err(format!("range can't iterate over a {}", other.go_type()).into()),
        };
        let (outer, mut is_empty) = (self.variables.len(), true);
        for (key, item) in turns {
            (is_empty, self.at) = (false, branch.pos.offset);
            self.heap.spend(1)?;
            for (name, value) in branch.pipe.decl.iter().rev().zip([item.clone(), key]) {
                self.bind(name, value, branch.pipe.is_assign)?;
            }
            let flow = self.list(&branch.body, &item)?;
            self.variables.truncate(outer);
            if flow == Flow::Break {
                break;
            }
        }
        if is_empty { self.otherwise(branch, dot) } else { Ok(Flow::Next) }
    }

    fn variable(&mut self, name: &str) -> Outcome<&mut Value> {
        self.heap.spend(self.variables.len() / 32)?;
        let found = self.variables.iter_mut().rev().find(|(known, _)| *known == name);
        found.map(|(_, value)| value).ok_or_else(|| format!("undefined variable {name:?}").into())
    }

    fn bind(&mut self, name: &'a str, value: Value, is_assignment: bool) -> Outcome<()> {
        match is_assignment {
            true => *self.variable(name)? = value,
            false => self.variables.push((name, value)),
        }
        Ok(())
    }

    fn declare(&mut self, pipe: &'a PipeNode, dot: &Value) -> Outcome {
        let value = self.pipe(pipe, dot)?;
        pipe.decl.iter().try_for_each(|name| self.bind(name, value.clone(), pipe.is_assign))?;
        Ok(value)
    }

    fn pipe(&mut self, pipe: &'a PipeNode, dot: &Value) -> Outcome {
        let last = pipe.commands.iter().try_fold(None, |piped, command| self.command(command, dot, piped).map(Some));
        Ok(last?.unwrap_or_default())
    }

    fn command(&mut self, command: &'a CommandNode, dot: &Value, piped: Option<Value>) -> Outcome {
        self.at = command.pos.offset;
        match &command.args[..] {
            [Expr::Identifier(_, name), operands @ ..] if name == "and" || name == "or" => {
                let mut last = None;
                for operand in operands {
                    let value = self.expression(operand, dot)?;
                    if self.heap.is_true(&value)? == (name == "or") {
                        return Ok(value);
                    }
                    last = Some(value);
                }
                piped.or(last).ok_or_else(|| format!("wrong number of args for {name}: want at least 1 got 0").into())
            }
            [Expr::Identifier(at, name), operands @ ..] => {
                let arguments = operands.iter().map(|operand| self.expression(operand, dot));
                let arguments = arguments.chain(piped.map(Ok)).collect::<Outcome<Vec<_>>>()?;
                self.call(name, at.offset, &arguments)
            }
            [only] if piped.is_none() => self.expression(only, dot),
            // The one method that policies call.
            [Expr::Chain(.., fields) | Expr::Variable(_, _, fields), operand] if fields == &["Compare"] => {
                let operands = [self.receiver(&command.args[0], dot)?, self.expression(operand, dot)?];
                functions::compare_versions(&mut self.heap, &operands)
            }
            _ => Err("can't give an argument to something that is no function".into()),
        }
    }

    fn call(&mut self, name: &str, at: usize, arguments: &[Value]) -> Outcome {
        self.at = at;
        let Self { program, library, heap, now, .. } = self;
        functions::call(name, Call { program, library: *library, heap, now: *now, at, arguments })
    }

    /// What the fields of an expression are taken from.
    fn receiver(&mut self, expression: &'a Expr, dot: &Value) -> Outcome {
        match expression {
            Expr::Variable(_, name, _) => self.variable(name).cloned(),
            Expr::Chain(_, inner, _) => self.expression(inner, dot),
            _ => Ok(dot.clone()),
        }
    }

    fn expression(&mut self, expression: &'a Expr, dot: &Value) -> Outcome {
        self.heap.spend(1)?;
        Ok(match expression {
            Expr::Dot(_) => dot.clone(),
            Expr::Field(_, fields) | Expr::Variable(_, _, fields) | Expr::Chain(_, _, fields) => {
                let start = self.receiver(expression, dot)?;
                fields.iter().try_fold(start, |value, name| self.field(&value, name))?
            }
            Expr::Identifier(at, name) => self.call(name, at.offset, &[])?,
            Expr::String(_, text) => self.heap.spend(text.len() / 32).map(|()| (**text).into())?,
            Expr::Number(_, Number::Int(number)) => Value::Int(*number),
            Expr::Number(_, Number::Uint(number)) => return Err(format!("{number} overflows int").into()),
            Expr::Number(_, Number::Float(number)) => Value::Float(*number),
            Expr::Bool(_, truth) => Value::Bool(*truth),
            Expr::Nil(_) => Value::Nil,
            Expr::Pipe(_, pipe) => self.declare(pipe, dot)?,
        })
    }

    fn field(&mut self, value: &Value, name: &str) -> Outcome {
        match value {
            Value::Nil => Ok(Value::Nil),
            Value::Map(map) => match self.heap.get(*map, name)? {
                None if self.heap.is_context(*map) => {
                    let known = Vec::from_iter(self.heap.entries(*map)?.keys().map(|key| format!(".{key}")));
                    let known = if known.is_empty() { "nothing".into() } else { known.join(", ") };
                    Err(format!("can't evaluate field {name}: the context here has {known}").into())
                }
                found => Ok(found.unwrap_or_default()),
            },
            Value::Time(time) if name == "Unix" => Ok(Value::Int(time.as_second())),
            Value::Time(_) if name == "UTC" => Ok(value.clone()),
            other => Err(format!("can't evaluate field {name} in type {}", other.go_type()).into()),
        }
    }
}
