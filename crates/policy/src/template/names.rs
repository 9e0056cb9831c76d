//! Finds functions and variables that are not defined, even in a branch that is never taken.

use gotmpl::parse::{Expr, ListNode, Node, PipeNode};
use waveguide_api::names::closest;

use super::{Side, functions};

/// With the offset of the fault.
type Checked = Result<(), (usize, String)>;

struct Scope<'a> {
    side: Side,
    variables: Vec<&'a str>,
}

pub fn check(body: &ListNode, side: Side) -> Checked {
    Scope { side, variables: vec!["$"] }.list(body)
}

impl<'a> Scope<'a> {
    fn list(&mut self, list: &'a ListNode) -> Checked {
        list.nodes.iter().try_for_each(|node| match node {
            Node::List(inner) => self.list(inner),
            Node::Action(action) => self.pipe(&action.pipe),
            Node::If(branch) | Node::Range(branch) | Node::With(branch) => {
                let outer = self.variables.len();
                self.pipe(&branch.pipe)?;
                [&branch.body].into_iter().chain(&branch.else_body).try_for_each(|body| self.list(body))?;
                self.variables.truncate(outer);
                Ok(())
            }
            Node::Template(call) => call.pipe.iter().try_for_each(|pipe| self.pipe(pipe)),
            Node::Text(_) | Node::Define(_) | Node::Break(_) | Node::Continue(_) => Ok(()),
        })
    }

    fn pipe(&mut self, pipe: &'a PipeNode) -> Checked {
        pipe.commands.iter().flat_map(|command| &command.args).try_for_each(|argument| self.expression(argument))?;
        for name in &pipe.decl {
            match pipe.is_assign {
                true => self.variable(name, pipe.pos.offset)?,
                false => self.variables.push(name),
            }
        }
        Ok(())
    }

    fn variable(&self, name: &str, offset: usize) -> Checked {
        if self.variables.contains(&name) { Ok(()) } else { Err((offset, format!("undefined variable {name:?}"))) }
    }

    fn expression(&mut self, expression: &'a Expr) -> Checked {
        match expression {
            Expr::Variable(at, name, _) => self.variable(name, at.offset),
            Expr::Identifier(at, name) if !functions::is_defined(name, self.side) => {
                let hint = match closest(name, functions::names(self.side)) {
                    _ if name == "hub" => "; write {{hub without a space, and leave hub templates enabled".into(),
                    Some(known) => format!("; did you mean {known}?"),
                    None => String::new(),
                };
                Err((at.offset, format!("function {name:?} not defined{hint}")))
            }
            Expr::Pipe(_, pipe) => self.pipe(pipe),
            Expr::Chain(_, inner, _) => self.expression(inner),
            _ => Ok(()),
        }
    }
}
