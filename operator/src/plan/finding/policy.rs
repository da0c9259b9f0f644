//! Findings about the operator's policies.

use super::{Actor::Author, Explanation, Reason, Severity::Blocker};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PolicyFinding {
    Conflict { policies: Vec<String> },
    Invalid { policy: String, error: String },
}

impl PolicyFinding {
    pub(super) fn explain(&self) -> Explanation {
        let is = Explanation::new;
        match self {
            Self::Conflict { policies } => is(Reason::PolicyConflict, Blocker, Author)
                .message(format!(
                    "The policies {} match this CRD and disagree.",
                    policies.join(" and ")
                ))
                .remedy("Make them agree, or narrow one."),
            Self::Invalid { policy, error } => is(Reason::InvalidPolicy, Blocker, Author)
                .message(format!("The policy {policy} is invalid: {error}."))
                .remedy("Correct the policy."),
        }
    }
}
