//! Short ways to make the operations of a JSON patch.

use json_patch::{
    AddOperation, PatchOperation, RemoveOperation, ReplaceOperation, TestOperation,
    jsonptr::Pointer,
};
use serde_json::Value;

pub fn add(path: &Pointer, value: Value) -> PatchOperation {
    PatchOperation::Add(AddOperation {
        path: path.to_buf(),
        value,
    })
}

pub fn remove(path: &Pointer) -> PatchOperation {
    PatchOperation::Remove(RemoveOperation {
        path: path.to_buf(),
    })
}

pub fn replace(path: &Pointer, value: Value) -> PatchOperation {
    PatchOperation::Replace(ReplaceOperation {
        path: path.to_buf(),
        value,
    })
}

pub fn test(path: &Pointer, value: Value) -> PatchOperation {
    PatchOperation::Test(TestOperation {
        path: path.to_buf(),
        value,
    })
}
