//! The parts of a remedy that depend on who reads it: a flag for the command, and a field of the
//! policy for the operator.

use super::PathList;
use crate::model::ObjectName;

/// Whether a remedy is read by someone who runs a command, or by someone who writes a policy.
#[derive(Clone, Copy, Debug)]
pub enum FrontEnd<'a> {
    Command(&'a Invocation),
    Operator,
}

/// What a printed command takes over from the run that prints it. Each flag comes after a space.
#[derive(Clone, Debug)]
pub struct Invocation {
    /// `restow`, or `kubectl restow`.
    pub program: &'static str,
    /// The whole command as it was typed, for a shell.
    pub command_line: String,
    pub reads_stdin: bool,
    /// The run makes an upgrade, or asks whether one can be made.
    pub is_about_release: bool,
    /// Make `restow` and `kubectl` reach the same cluster.
    pub connection_flags: String,
    /// Make another migration or repair save and accept what this one does.
    pub sweep_flags: String,
    /// Make an upgrade check as this run does.
    pub check_flags: String,
}

impl Invocation {
    /// A `restow` or `kubectl` command, ready to be pasted.
    pub fn command(&self, command: &str) -> String {
        let Self {
            program,
            connection_flags,
            sweep_flags,
            check_flags,
            ..
        } = self;
        match command.strip_prefix("restow ") {
            Some(rest) if rest.starts_with("upgrade ") => {
                format!("{program} {rest}{sweep_flags}{check_flags}{connection_flags}")
            }
            Some(rest) if rest.starts_with("migrate ") || rest.starts_with("repair ") => {
                format!("{program} {rest}{sweep_flags}{connection_flags}")
            }
            Some(rest) => format!("{program} {rest}{connection_flags}"),
            None => format!("{command}{connection_flags}"),
        }
    }

    pub fn wording<'a>(&'a self, resource: &'a str) -> Wording<'a> {
        Wording {
            front_end: FrontEnd::Command(self),
            resource,
            has_next_command: false,
        }
    }
}

/// Words the parts of a remedy that depend on its reader and on the resource.
#[derive(Clone, Copy, Debug)]
pub struct Wording<'a> {
    pub front_end: FrontEnd<'a>,
    /// The name of the resource that the findings are about, or several with spaces between them.
    pub resource: &'a str,
    /// The report ends with a command that has the remedies' flags.
    pub has_next_command: bool,
}

impl<'a> Wording<'a> {
    /// For when only the meaning of a finding is wanted.
    pub(super) const ANY: Self = Self::of_operator("");

    pub const fn of_operator(resource: &'a str) -> Self {
        Self {
            front_end: FrontEnd::Operator,
            resource,
            has_next_command: false,
        }
    }

    /// A `restow` or `kubectl` command, between backticks.
    pub(super) fn command(&self, command: &str) -> String {
        match self.front_end {
            FrontEnd::Command(invocation) => format!("`{}`", invocation.command(command)),
            FrontEnd::Operator => format!("`{command}`"),
        }
    }

    /// A `helm` command whose output goes into one of restow's, between backticks.
    pub(super) fn helm_into(&self, arguments: &str, command: &str) -> String {
        let FrontEnd::Command(invocation) = self.front_end else {
            return format!("`helm {arguments} | {command}`");
        };
        let flags = (invocation.connection_flags)
            .replace(" --context '", " --kube-context '")
            .replace(" --as '", " --kube-as-user '")
            .replace(" --as-group '", " --kube-as-group '");
        format!(
            "`helm {arguments}{flags} | {}`",
            invocation.command(command)
        )
    }

    /// A `kubectl` command with this verb, for one object of this resource.
    pub(super) fn kubectl(&self, verb: &str, object: &ObjectName) -> String {
        let namespace = match object.namespace.as_str() {
            "" => String::new(),
            namespace => format!(" --namespace {}", shell_quoted(namespace)),
        };
        let name = shell_quoted(&object.name);
        self.command(&format!(
            "kubectl {verb} {} {name}{namespace}",
            self.resource.split(' ').next().unwrap_or_default()
        ))
    }

    /// One of restow's commands, for this resource.
    pub(super) fn restow(&self, verb: &str) -> String {
        self.command(&format!("restow {verb} {}", self.resource))
    }

    /// An upgrade does the work of a repair itself, at the moment when that can be done.
    pub(super) fn repair_or_upgrade_with(&self, of_repair: &str, of_upgrade: &str) -> String {
        match self.front_end {
            FrontEnd::Command(invocation) if invocation.is_about_release => {
                format!("run `restow upgrade` with `{of_upgrade}`")
            }
            _ => {
                let command = format!("restow repair {} {of_repair}", self.resource);
                format!("run {}", self.command(&command))
            }
        }
    }

    pub(super) fn accept_loss(&self, paths: &PathList) -> String {
        match self.front_end {
            FrontEnd::Command(_) if self.has_next_command => {
                "accept the loss with `--allow-loss`, as below".to_owned()
            }
            FrontEnd::Command(_) => {
                format!("accept the loss with `{}`", allow_flags(paths.listed()))
            }
            FrontEnd::Operator => format!(
                "accept the loss with `allowLoss: {}` in the policy",
                serde_json::json!(paths.listed())
            ),
        }
    }

    /// Starts a sentence.
    pub(super) fn migrate(&self) -> String {
        match self.front_end {
            FrontEnd::Command(_) => format!("Run {}", self.restow("migrate")),
            FrontEnd::Operator => {
                "Let a policy whose `trim` is not false migrate the CRD".to_owned()
            }
        }
    }

    pub(super) fn retire(&self, version: &str) -> String {
        match self.front_end {
            FrontEnd::Command(_) => {
                let command = format!("restow migrate {} --retire {version}", self.resource);
                format!("run {}", self.command(&command))
            }
            FrontEnd::Operator => format!("add {version} to the policy's `retire`"),
        }
    }

    /// The setting that says what becomes of stale entries.
    pub(super) fn managed_fields(&self, mode: &str) -> String {
        match self.front_end {
            FrontEnd::Command(_) => format!("`--managed-fields {mode}`"),
            FrontEnd::Operator => format!("`managedFields: {mode}` in the policy"),
        }
    }

    /// For the operator, commands that work whatever installed it, and take no right away.
    pub(super) fn grant(&self, refusal: &str) -> String {
        // Only the server's refusal says who the operator is.
        let user = refusal.split_once("User \"");
        let user = user.and_then(|(_, rest)| rest.split_once("\" cannot "));
        let (FrontEnd::Operator, Some((user, _))) = (self.front_end, user) else {
            return "Grant get, list and patch on the kind, patch on its status, and patch on the \
                    CRD's status."
                .to_owned();
        };
        let (crd, user) = (self.resource, shell_quoted(user));
        let (_, group) = crd.split_once('.').unwrap_or_default();
        // With a variable, the longest name still fits in a record.
        format!(
            "Add {group} to the Helm value rbac.groups, or to the ClusterRole restow-kinds in \
             your overlay. Or grant this kind alone: `crd={crd}; kubectl create clusterrole \
             restow:$crd --verb get,list,watch,patch --resource \
             $crd,$crd/status,customresourcedefinitions.apiextensions.k8s.io/status && kubectl \
             create clusterrolebinding restow:$crd --clusterrole restow:$crd --user {user} && \
             kubectl annotate storagemigration $crd --overwrite \
             restow.dev/requested-at=$(date +%s)`."
        )
    }

    pub(super) fn try_again(&self) -> &'static str {
        match self.front_end {
            FrontEnd::Command(_) => "run restow again",
            FrontEnd::Operator => {
                "change the CRD's annotation restow.dev/requested-at to make the operator try again"
            }
        }
    }
}

pub fn allow_flags<'p>(paths: impl IntoIterator<Item = &'p String>) -> String {
    let flags = paths
        .into_iter()
        .map(|path| format!("--allow-loss {}", shell_quoted(path)));
    Vec::from_iter(flags).join(" ")
}

/// For text from a cluster that ends up in a command that people paste.
pub fn shell_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
