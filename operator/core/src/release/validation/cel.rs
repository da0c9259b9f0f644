//! The rules of `x-kubernetes-validations`.
//!
//! kube-cel has Kubernetes' functions. Its validator is not used, since it escapes the names of
//! fields in another way than the server.

use std::panic::{AssertUnwindSafe, catch_unwind};

use kube_cel::{
    KubeCelExt,
    cel::{
        self, Context, ExecutionError, FunctionContext, IdedExpr, ResolveResult,
        common::ast::{CallExpr, Expr, operators},
        parser::Parser,
    },
};
use serde_json::Value;

use super::{Fault, cel_values::to_cel};

pub const RULES: &str = "x-kubernetes-validations";
/// Stands for `exists` and `all`.
const QUANTIFIER: &str = "@quantifier";

thread_local! {
    static FUNCTIONS: Context<'static> = {
        let mut functions = Context::default().with_all();
        functions.add_function(QUANTIFIER, quantifier);
        functions
    };
}

/// The CEL rules at one place of a schema, parsed once for all objects.
pub struct CelRules {
    rules: Vec<CelRule>,
    /// It says what type each value has. It is null where there is no rule.
    schema: Value,
}

struct CelRule {
    text: String,
    is_new: bool,
    /// `None` if the library cannot parse it.
    expression: Option<IdedExpr>,
}

/// The rule as it holds for an update that leaves the value as it is.
pub fn without_transition(rule: &Value) -> String {
    let old = match rule["optionalOldSelf"] == true {
        true => "optional.of(self)",
        false => "self",
    };
    let text = rule["rule"].as_str().unwrap_or_default();
    let is_of_name = |c: char| c.is_alphanumeric() || c == '_';
    let words = text.split_inclusive(|c| !is_of_name(c));
    let replaced = words.map(|word| match word.strip_prefix("oldSelf") {
        Some(rest) if !rest.starts_with(is_of_name) => format!("{old}{rest}"),
        _ => word.to_owned(),
    });
    replaced.collect()
}

impl CelRules {
    pub fn of(old: &Value, new: &Value) -> Self {
        let [known, all] = [old, new].map(|schema| schema[RULES].as_array().into_iter().flatten());
        let rules = Vec::from_iter(all.map(|rule| CelRule {
            text: rule["rule"].as_str().unwrap_or_default().to_owned(),
            is_new: known.clone().all(|known| known["rule"] != rule["rule"]),
            expression: parse(&without_transition(rule)),
        }));
        let schema = if rules.is_empty() { &Value::Null } else { new };
        Self {
            schema: schema.clone(),
            rules,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// By the rules that are new, or else by the others. The server holds no null against any.
    pub fn faults(&self, value: &Value, are_new: bool) -> Vec<(String, Fault)> {
        let fault = |rule: &CelRule| {
            let evaluate = |value| rule.evaluate(to_cel(value, &self.schema));
            let fault = evaluate(value);
            // The library measures a text in bytes, and the server in characters. So its answer
            // counts only if it is the same with one byte for each character.
            let is_unsure = ["size", "ndexOf"]
                .iter()
                .any(|name| rule.text.contains(name))
                && !value.to_string().is_ascii()
                && evaluate(&one_byte_a_character(value)) != fault;
            let fault = if is_unsure {
                Fault::NotEvaluated
            } else {
                fault?
            };
            Some((format!("rule: {}", rule.text), fault))
        };
        let rules = self.rules.iter().filter(|rule| rule.is_new == are_new);
        rules
            .filter(|_| !value.is_null())
            .filter_map(fault)
            .collect()
    }
}

impl CelRule {
    fn evaluate(&self, value: cel::Value) -> Option<Fault> {
        let resolve = |expression| {
            FUNCTIONS.with(|functions| {
                let mut scope = functions.new_inner_scope();
                scope.add_variable_from_value("self", value);
                scope.resolve(expression)
            })
        };
        let result = (self.expression.as_ref())
            .and_then(|expression| catch_unwind(AssertUnwindSafe(|| resolve(expression))).ok());
        match result {
            Some(Ok(cel::Value::Bool(true))) => None,
            // The server, too, refuses an object that lacks a field which a rule reads.
            Some(Ok(cel::Value::Bool(false)) | Err(ExecutionError::NoSuchKey(_))) => {
                Some(Fault::Broken)
            }
            // Any other error may be the library's alone.
            _ => Some(Fault::NotEvaluated),
        }
    }
}

fn parse(text: &str) -> Option<IdedExpr> {
    let parse = || Parser::new().enable_optional_syntax(true).parse(text).ok();
    let mut expression = catch_unwind(parse).ok()??;
    replace_quantifiers(&mut expression);
    Some(expression)
}

/// The library's `exists` and `all` fail at the first item that does. The server's go on, and fail
/// only if no other item decides.
fn replace_quantifiers(expression: &mut IdedExpr) {
    match &mut expression.expr {
        Expr::Call(call) => {
            let target = call.target.as_deref_mut();
            target
                .into_iter()
                .chain(&mut call.args)
                .for_each(replace_quantifiers);
        }
        Expr::Select(select) => replace_quantifiers(&mut select.operand),
        Expr::List(list) => list.elements.iter_mut().for_each(replace_quantifiers),
        Expr::Comprehension(each) => {
            replace_quantifiers(&mut each.iter_range);
            replace_quantifiers(&mut each.loop_step);
            if let Expr::Call(step) = &each.loop_step.expr
                && [operators::LOGICAL_OR, operators::LOGICAL_AND]
                    .contains(&step.func_name.as_str())
                && let [_, predicate] = &step.args[..]
            {
                let variable = IdedExpr {
                    id: expression.id,
                    expr: Expr::Ident(each.iter_var.clone()),
                };
                let args = [&each.iter_range, &variable, predicate, &each.accu_init];
                expression.expr = Expr::Call(CallExpr {
                    func_name: QUANTIFIER.to_owned(),
                    target: None,
                    args: args.map(Clone::clone).into(),
                });
            }
        }
        _ => {}
    }
}

/// Takes a list or map, a variable, a predicate, and the answer if no item gives another.
fn quantifier(call: &FunctionContext) -> ResolveResult {
    let [
        range,
        IdedExpr {
            expr: Expr::Ident(variable),
            ..
        },
        predicate,
        otherwise,
    ] = call.args
    else {
        return Err(ExecutionError::NoSuchOverload);
    };
    let items = match call.ptx.resolve(range)? {
        cel::Value::List(items) => items.to_vec(),
        cel::Value::Map(entries) => entries.map.keys().map(Into::into).collect(),
        _ => return Err(ExecutionError::NoSuchOverload),
    };
    let (otherwise, mut failure) = (call.ptx.resolve(otherwise)?, None);
    for item in items {
        let mut scope = call.ptx.new_inner_scope();
        scope.add_variable_from_value(variable, item);
        match scope.resolve(predicate) {
            Ok(answer) if answer == otherwise => {}
            Ok(answer) => return Ok(answer),
            Err(ExecutionError::NoSuchKey(_)) if failure.is_some() => {}
            Err(error) => failure = Some(error),
        }
    }
    failure.map_or(Ok(otherwise), Err)
}

fn one_byte_a_character(value: &Value) -> Value {
    let ascii = |text: &str| text.replace(|c: char| !c.is_ascii(), "x");
    match value {
        Value::String(text) => ascii(text).into(),
        Value::Array(items) => items.iter().map(one_byte_a_character).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| (ascii(key), one_byte_a_character(field)))
            .collect(),
        other => other.clone(),
    }
}
