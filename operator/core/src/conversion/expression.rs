//! The CEL expression of a move. The library has no limits, so each step of it is metered.

use std::{
    cell::Cell,
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube_cel::{
    KubeCelExt,
    cel::{
        self, Context, ExecutionError, FunctionContext, IdedExpr, ResolveResult,
        common::ast::{CallExpr, EntryExpr, Expr},
        parser::Parser,
    },
};
use serde_json::Value;

const MAX_CHARS: usize = 2000;
const MAX_DEPTH: usize = 48;
const MAX_TIME: Duration = Duration::from_secs(5);
/// Of all the values that one evaluation makes.
const MAX_TOTAL_BYTES: usize = 128 << 20;
/// What a value costs beyond its text.
const VALUE_BYTES: usize = 16;
/// Their results can be of any size, whatever their arguments' is.
const UNBOUNDED: [&str; 2] = ["lists.range", "format"];

// The wrappers, each with the most bytes that it lets pass.
const ANY: (&str, usize) = ("@any", 4 << 20);
/// For the operands of functions whose work or result is a product of two sizes.
const FACTOR: (&str, usize) = ("@factor", 64 << 10);
const FILLING: (&str, usize) = ("@filling", 256);
const MAP: &str = "@map";
const IN_ORDER: &str = "@inOrder";
const ACCUMULATOR: &str = "@result";

thread_local! {
    static FUNCTIONS: Context<'static> = {
        let mut functions = Context::default().with_all();
        for (name, limit) in [ANY, FACTOR, FILLING] {
            functions.add_function(name, move |call: &FunctionContext| metered(call, limit));
        }
        functions.add_function(MAP, only_map);
        functions.add_function(IN_ORDER, in_order);
        functions.add_function("json.encode", encode_json);
        functions
    };
    /// The bytes that are left, and when the time is up. `None` once either limit is passed.
    static BUDGET: Cell<Option<(usize, Instant)>> = const { Cell::new(None) };
}

pub struct Expression {
    tree: IdedExpr,
    /// Each chain of fields that it reads, beginning with `self` or `object`.
    pub reads: Vec<Vec<String>>,
}

impl Expression {
    pub fn compile(text: &str) -> Result<Self, String> {
        if text.len() > MAX_CHARS {
            return Err(format!("is longer than the limit of {MAX_CHARS} bytes"));
        }
        // The library's `.?` fails where a field is absent, so that syntax stays off.
        let parse = || Parser::new().parse(text);
        let parsed = catch_unwind(parse).map_err(|_| "does not parse")?;
        let mut tree = parsed.map_err(|faults| match faults.errors.first() {
            Some(first) => format!(
                "does not parse at column {}: {:.200}",
                first.pos.1, first.msg
            ),
            None => "does not parse".to_owned(),
        })?;
        let mut meter = Meter {
            variables: vec!["self".to_owned(), "object".to_owned()],
            reads: Vec::new(),
        };
        meter.wrap(&mut tree, ANY.0, 0)?;
        let reads = meter.reads;
        Ok(Self { tree, reads })
    }

    /// No cause quotes a value.
    pub fn evaluate(&self, value: &Value, object: &Value) -> Result<Value, &'static str> {
        BUDGET.set(Some((MAX_TOTAL_BYTES, Instant::now() + MAX_TIME)));
        let resolve = || {
            FUNCTIONS.with(|functions| {
                let mut scope = functions.new_inner_scope();
                scope.add_variable_from_value("self", to_cel(value));
                if self.reads.iter().any(|chain| chain[0] == "object") {
                    scope.add_variable_from_value("object", to_cel(object));
                }
                scope.resolve(&self.tree)
            })
        };
        match catch_unwind(AssertUnwindSafe(resolve)) {
            _ if BUDGET.get().is_none() => Err("it passes the limit on time or memory"),
            Ok(Ok(result)) => to_json(&result).ok_or("its result is no JSON value"),
            Ok(Err(ExecutionError::NoSuchKey(_))) => Err("it reads a field that is not set"),
            Ok(Err(ExecutionError::IndexOutOfBounds(_))) => Err("it reads past the end of a list"),
            _ => Err("a function or an operator does not take its value"),
        }
    }
}

/// Wraps each part of an expression, and refuses the names that would fail for every object.
struct Meter {
    variables: Vec<String>,
    reads: Vec<Vec<String>>,
}

impl Meter {
    fn wrap(&mut self, tree: &mut IdedExpr, meter: &str, depth: usize) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!("is nested past the limit of {MAX_DEPTH} levels"));
        }
        self.reads.extend(chain_of(tree));
        let depth = depth + 1;
        match &mut tree.expr {
            Expr::Ident(name) if name == ACCUMULATOR => return Ok(()),
            Expr::Ident(name) if !self.variables.contains(name) => {
                return Err(format!(
                    "has the unknown name {name}. It can use self and object"
                ));
            }
            // A list that grows item by item is metered by its items.
            Expr::Call(call) if call.args.iter().any(is_accumulator) => {
                return self.wrap_call(call, depth);
            }
            Expr::Call(call) => self.wrap_call(call, depth)?,
            Expr::Select(select) => {
                self.wrap(&mut select.operand, ANY.0, depth)?;
                enclose(&mut select.operand, MAP);
            }
            Expr::List(list) => {
                for item in &mut list.elements {
                    self.wrap(item, ANY.0, depth)?;
                }
            }
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        self.wrap(&mut entry.key, ANY.0, depth)?;
                        self.wrap(&mut entry.value, ANY.0, depth)?;
                    }
                }
            }
            Expr::Comprehension(each) => {
                self.wrap(&mut each.iter_range, ANY.0, depth)?;
                enclose(&mut each.iter_range, IN_ORDER);
                self.variables.push(each.iter_var.clone());
                self.wrap(&mut each.loop_step, ANY.0, depth)?;
                self.variables.pop();
            }
            Expr::Struct(_) | Expr::Unspecified => return Err("is not valid here".to_owned()),
            Expr::Ident(_) | Expr::Literal(_) => {}
        }
        enclose(tree, meter);
        Ok(())
    }

    fn wrap_call(&mut self, call: &mut CallExpr, depth: usize) -> Result<(), String> {
        if let Some(Expr::Ident(prefix)) = call.target.as_ref().map(|target| &target.expr)
            && !self.variables.contains(prefix)
            && is_function(&format!("{prefix}.{}", call.func_name))
        {
            (call.func_name, call.target) = (format!("{prefix}.{}", call.func_name), None);
        }
        let name = call.func_name.as_str();
        let (of_target, of_arguments) = match name {
            "replace" => (FACTOR, FILLING),
            "join" => (ANY, FILLING),
            _ if name == "distinct" || name.starts_with("sets.") => (FACTOR, FACTOR),
            _ => (ANY, ANY),
        };
        if let Some(target) = &mut call.target {
            self.wrap(target, of_target.0, depth)?;
        }
        let is_operator = !name.starts_with(char::is_alphabetic);
        if UNBOUNDED.contains(&name) || !(is_operator || is_function(name)) {
            return Err(format!("calls {name}, which restow does not have"));
        }
        let mut arguments = call.args.iter_mut();
        arguments.try_for_each(|argument| self.wrap(argument, of_arguments.0, depth))
    }
}

fn is_accumulator(tree: &IdedExpr) -> bool {
    matches!(&tree.expr, Expr::Ident(name) if name == ACCUMULATOR)
}

fn chain_of(tree: &IdedExpr) -> Option<Vec<String>> {
    match &tree.expr {
        Expr::Ident(name) if name == "self" || name == "object" => Some(vec![name.clone()]),
        Expr::Select(select) => {
            Some([chain_of(&select.operand)?, vec![select.field.clone()]].concat())
        }
        _ => None,
    }
}

fn call_of(name: &str, args: Vec<IdedExpr>) -> IdedExpr {
    let (func_name, target) = (name.to_owned(), None);
    let expr = Expr::Call(CallExpr {
        func_name,
        target,
        args,
    });
    IdedExpr { id: 0, expr }
}

fn enclose(tree: &mut IdedExpr, function: &str) {
    *tree = call_of(function, vec![std::mem::take(tree)]);
}

/// The library can be asked only by a call.
fn is_function(name: &str) -> bool {
    let call = call_of(name, vec![call_of("optional.none", Vec::new()); 3]);
    let called = catch_unwind(AssertUnwindSafe(|| {
        FUNCTIONS.with(|all| all.resolve(&call))
    }));
    !matches!(called, Ok(Err(ExecutionError::UndeclaredReference(_))))
}

fn argument(call: &FunctionContext) -> ResolveResult {
    match call.args {
        [only] => call.ptx.resolve(only),
        _ => Err(ExecutionError::NoSuchOverload),
    }
}

fn metered(call: &FunctionContext, limit: usize) -> ResolveResult {
    BUDGET.get().ok_or(ExecutionError::NoSuchOverload)?;
    let result = argument(call);
    let bytes = result.as_ref().map_or(VALUE_BYTES, size);
    let is_within = |(_, end): &(usize, Instant)| bytes <= limit && Instant::now() < *end;
    let left = BUDGET.get().filter(is_within);
    BUDGET.set(left.and_then(|(left, end)| Some((left.checked_sub(bytes)?, end))));
    BUDGET
        .get()
        .ok_or(ExecutionError::NoSuchOverload)
        .and(result)
}

fn size(value: &cel::Value) -> usize {
    let inside = match value {
        cel::Value::String(text) => text.len(),
        cel::Value::Bytes(bytes) => bytes.len(),
        cel::Value::List(items) => items.iter().map(size).sum(),
        cel::Value::Map(map) => (map.map.iter())
            .map(|(key, value)| size(&key.into()) + size(value))
            .sum(),
        _ => 0,
    };
    VALUE_BYTES + inside
}

/// The library gives `false` for a field of anything else.
fn only_map(call: &FunctionContext) -> ResolveResult {
    match argument(call)? {
        map @ cel::Value::Map(_) => Ok(map),
        _ => Err(ExecutionError::NoSuchOverload),
    }
}

/// An object and its manifest must get the same list from a map.
fn in_order(call: &FunctionContext) -> ResolveResult {
    Ok(match argument(call)? {
        cel::Value::Map(map) => {
            let mut keys = Vec::from_iter(map.map.keys());
            keys.sort();
            Vec::from_iter(keys.into_iter().map(cel::Value::from)).into()
        }
        other => other,
    })
}

fn encode_json(call: &FunctionContext) -> ResolveResult {
    let json = to_json(&argument(call)?).ok_or(ExecutionError::NoSuchOverload)?;
    Ok(json.to_string().into())
}

fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => cel::Value::Bool(*flag),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => cel::Value::Int(integer),
            None => cel::Value::Float(number.as_f64().unwrap_or(f64::NAN)),
        },
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => Vec::from_iter(items.iter().map(to_cel)).into(),
        Value::Object(fields) => {
            let fields = fields
                .iter()
                .map(|(name, field)| (name.clone(), to_cel(field)));
            HashMap::<_, _>::from_iter(fields).into()
        }
    }
}

/// A field that is null is left out, as a whole result is.
fn to_json(value: &cel::Value) -> Option<Value> {
    Some(match value {
        cel::Value::Null => Value::Null,
        cel::Value::Bool(flag) => (*flag).into(),
        cel::Value::Int(integer) => (*integer).into(),
        cel::Value::UInt(integer) => (*integer).into(),
        // The server writes 2.0 as 2.
        cel::Value::Float(number) if number.fract() == 0.0 && number.abs() < 1e15 => {
            (*number as i64).into()
        }
        cel::Value::Float(number) => serde_json::Number::from_f64(*number)?.into(),
        cel::Value::String(text) => text.as_str().into(),
        cel::Value::Bytes(bytes) => BASE64_STANDARD.encode(&**bytes).into(),
        cel::Value::List(items) => items.iter().map(to_json).collect::<Option<_>>()?,
        cel::Value::Map(map) => {
            let set = map
                .map
                .iter()
                .filter(|(_, it)| !matches!(it, cel::Value::Null));
            let field = |(key, field): (_, _)| match cel::Value::from(key) {
                cel::Value::String(name) => Some((name.to_string(), to_json(field)?)),
                _ => None,
            };
            set.map(field).collect::<Option<_>>()?
        }
        _ => return None,
    })
}
