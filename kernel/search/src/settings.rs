//! `[search]`: the settings that all methods share, and a table for each method's own.

use coevo_core::service::trainer::Lora;
use coevo_core::service::verifier::{Feedback, Manifest, Split};
use coevo_core::{Error, Harness, Result};
use serde::{Deserialize, Serialize};

use crate::edit::{Editable, Format};
use crate::methods::{self, Method, SearchMethod, with_methods};
use crate::prompt;
use crate::search::{FIRST_BLOCK, LEAST_TRAINING_ITEMS, agent};

const MAX_BATCH: u64 = 65_536;

/// With fewer validation items a whole score is cheap, and nothing is screened.
const LEAST_SCREENED_ITEMS: usize = 2 * FIRST_BLOCK;

/// `search.proposer`: how a model makes an edit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Proposer {
    /// In one reply, and then any repairs.
    Reply,
    /// With tools, over many turns.
    Agent,
    /// Through a coding agent's program, which works on real files in a sandbox.
    Command,
}

/// `search.screen`: what a new harness has to pass before it is scored on all validation items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Screen {
    None,
    /// It has to beat its parent on the training items of its check.
    Gate,
    /// The gate, and then a race on growing blocks of validation items.
    Race,
}

/// The methods' tables are real fields, and not a flattened struct, so that serde can say on which
/// line an unknown key stands.
macro_rules! define_settings {
    ($($variant:ident = $name:literal => $(#[$attribute:meta])* $module:ident,)*) => {
        /// A run's recipe stores the default of every field, so none may skip serialising.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct Settings {
            pub method: Method,
            /// Edits asked of a model, valid or not. An edit's repair turns count with it.
            pub budget: u64,
            pub proposer: Proposer,
            pub edit: Format,
            /// Patterns for the files that an edit may change. Unset, it may change any.
            pub editable: Option<Vec<String>>,
            /// Whether an edit outside the `EVOLVE-BLOCK` markers is refused.
            pub enforce_blocks: bool,
            pub feedback: Feedback,
            /// Proposals that are made side by side and committed together.
            pub batch: u64,
            /// A validation score at which to stop.
            pub target: Option<f64>,
            /// Whether a search with a frozen policy ends at a perfect validation score.
            pub stop_at_perfect: bool,
            /// Unset, it depends on the method and on whether the policy is trained.
            pub screen: Option<Screen>,
            /// The score that is given up for each doubling of a harness's cost.
            pub cost_weight: f64,
            /// Turns that a model gets to mend an edit that does not apply, parse or load. It gets
            /// as many again for a crash.
            pub repairs: u32,
            /// Training items on which a new harness is run before it is scored.
            pub check_items: usize,
            /// Unusable replies in a row that end the run.
            pub max_unusable: u64,
            /// The size to which an edit may grow a file.
            pub max_file_bytes: usize,
            pub prompt: prompt::Settings,
            pub agent: agent::Settings,
            pub command: agent::CommandSettings,
            $($(#[$attribute])* pub $module: methods::$module::Settings,)*
        }

        impl Default for Settings {
            fn default() -> Self {
                Self {
                    method: Method::Evo2,
                    budget: 48,
                    proposer: Proposer::Reply,
                    edit: Format::default(),
                    editable: None,
                    enforce_blocks: true,
                    feedback: Feedback::default(),
                    batch: 4,
                    target: None,
                    stop_at_perfect: true,
                    screen: None,
                    cost_weight: 0.0,
                    repairs: 1,
                    check_items: 6,
                    max_unusable: 20,
                    max_file_bytes: 64 << 10,
                    prompt: prompt::Settings::default(),
                    agent: agent::Settings::default(),
                    command: agent::CommandSettings::default(),
                    $($module: Default::default(),)*
                }
            }
        }

        impl Settings {
            /// `method`, with its table of these settings.
            pub(crate) fn of(&self, method: Method) -> &dyn SearchMethod {
                match method {
                    $(Method::$variant => &self.$module,)*
                }
            }
        }
    };
}
with_methods!(define_settings);

impl Settings {
    /// The method that `search.method` names.
    pub(crate) fn chosen(&self) -> &dyn SearchMethod {
        self.of(self.method)
    }

    /// Refuses settings that cannot work, or cannot work on `initial`.
    pub fn validate(&self, initial: &Harness) -> Result<()> {
        let table = Table("search");
        table.require_count("batch", self.batch, MAX_BATCH)?;
        table.require_finite("target", self.target)?;
        let is_weight = self.cost_weight.is_finite() && self.cost_weight >= 0.0;
        table.require("cost_weight", is_weight, "a number, 0 or more")?;
        table.require_nonzero("max_unusable", self.max_unusable)?;
        table.require_nonzero("max_file_bytes", self.max_file_bytes as u64)?;
        let editable = Editable::new(self.editable.as_deref())?;
        self.edit.admit(initial, &editable, self.enforce_blocks)?;
        self.prompt.validate()?;
        self.agent.validate()?;
        if self.proposer == Proposer::Command {
            self.command.validate()?;
        }
        for method in Method::ALL {
            self.of(*method).validate()?;
        }
        Ok(())
    }

    /// Whether edits are made over many turns: by coevo's own agent, or by a coding agent.
    pub(crate) fn has_agent(&self) -> bool {
        self.proposer != Proposer::Reply
    }

    /// What that agent may spend on one proposal.
    pub fn agent_limits(&self) -> agent::Settings {
        match self.proposer {
            Proposer::Command => self.command.limits(),
            Proposer::Reply | Proposer::Agent => self.agent.clone(),
        }
    }

    /// The newest revision of the chosen method.
    pub fn method_revision(&self) -> u32 {
        self.chosen().revision()
    }

    /// The roles that the method calls.
    pub fn roles(&self) -> Vec<&'static str> {
        self.chosen().roles()
    }

    /// The adapter that the method would train on a local policy.
    pub fn lora(&self) -> Option<Lora> {
        self.chosen().lora()
    }

    /// Whether the policy will be trained. A `trainable` policy is one local or Tinker model.
    pub fn is_trained(&self, trainable: bool) -> bool {
        trainable && self.lora().is_some()
    }

    /// Refuses to train a policy on edits that a coding agent's program made of its replies.
    pub fn check_training(&self, trainable: bool) -> Result<()> {
        if self.proposer != Proposer::Command || !self.is_trained(trainable) {
            return Ok(());
        }
        Err(
            Error::input("a policy cannot be trained through `search.proposer = \"command\"`")
                .hint(
                    "use `search.proposer = \"agent\"`; or search without training, with \
                 `search.evo2.train = \"none\"` or `search.pacevolve.objective = \"none\"`",
                ),
        )
    }

    /// The screening of a task with this many `validation_items`.
    pub fn screen(&self, trainable: bool, validation_items: usize) -> Screen {
        if validation_items < LEAST_SCREENED_ITEMS {
            return Screen::None;
        }
        match self.screen {
            Some(screen) => screen,
            None if self.is_trained(trainable) => Screen::None,
            None => self.chosen().default_screen(),
        }
    }

    /// What the search will do, in lines for `--dry-run`.
    pub fn plan(&self, trainable: bool, manifest: &Manifest) -> Vec<String> {
        let items = |split| manifest.splits.get(&split).map_or(0, |split| split.count);
        let mut lines = vec![format!(
            "{}: {} proposals, as `{}` edits",
            self.method, self.budget, self.edit
        )];
        lines.extend(self.chosen().plan(self, trainable));
        if self.has_agent() {
            lines.push(self.agent_limits().describe());
        }
        if self.check_items > 0 {
            let count = self.check_items;
            lines.push(format!(
                "check each new harness on up to {count} training items first"
            ));
        }
        let screen = self.screen(trainable, items(Split::Validation));
        let checked = self.check_items.min(self.prompt.items);
        if screen != Screen::None && checked > 0 && items(Split::Train) >= LEAST_TRAINING_ITEMS {
            lines.push("drop it if it does no better than its parent there".into());
        }
        if self.screen.is_some_and(|wanted| wanted != screen) {
            lines.push(format!(
                "screen nothing, as there are fewer than {LEAST_SCREENED_ITEMS} validation items"
            ));
        }
        if screen == Screen::Race {
            lines.push("race it on blocks of validation items before it gets a whole score".into());
        }
        if self.cost_weight > 0.0 {
            let weight = self.cost_weight;
            lines.push(format!(
                "give up {weight} of score for each doubling of cost"
            ));
        }
        lines.extend(self.why_untrained(trainable));
        if let Some(target) = self.target {
            lines.push(format!("stop at a validation score of {target}"));
        }
        lines
    }

    /// Why the policy will not be trained, if it will not.
    pub(crate) fn why_untrained(&self, trainable: bool) -> Option<String> {
        if self.lora().is_none() {
            let method = self.method;
            Some(format!(
                "With these settings, {method} searches without training."
            ))
        } else if !trainable {
            let why = "The policy is not one local model or one Tinker model";
            Some(format!("{why}, so the search runs without training."))
        } else {
            None
        }
    }
}

/// Checks the values of the table with this name, such as `search.evo2`.
#[derive(Clone, Copy)]
pub(crate) struct Table(pub &'static str);

impl Table {
    /// Refuses the value of `key` unless it `is_valid`. The error says that it must be `expected`.
    pub fn require(self, key: &str, is_valid: bool, expected: &str) -> Result<()> {
        if is_valid {
            return Ok(());
        }
        let table = self.0;
        Err(Error::input(format!("`{table}.{key}` must be {expected}"))
            .hint("change it, or remove it to take the default"))
    }

    pub fn require_count(self, key: &str, count: u64, most: u64) -> Result<()> {
        let expected = format!("between 1 and {most}");
        self.require(key, (1..=most).contains(&count), &expected)
    }

    pub fn require_nonzero(self, key: &str, count: u64) -> Result<()> {
        self.require(key, count > 0, "at least 1")
    }

    pub fn require_share(self, key: &str, share: f64) -> Result<()> {
        self.require(key, (0.0..=1.0).contains(&share), "between 0 and 1")
    }

    pub fn require_positive(self, key: &str, value: f64) -> Result<()> {
        self.require(key, value.is_finite() && value > 0.0, "above 0")
    }

    pub fn require_finite(self, key: &str, value: Option<f64>) -> Result<()> {
        self.require(key, value.is_none_or(f64::is_finite), "a finite number")
    }

    /// Refuses a template that does not compile, or that uses a variable which is neither a view's
    /// nor one of `extra`.
    pub fn require_template(
        self,
        key: &str,
        source: &Option<String>,
        extra: &[&str],
    ) -> Result<()> {
        let Some(source) = source else {
            return Ok(());
        };
        let variables = [&prompt::VARIABLES, extra].concat();
        crate::templates::check(&format!("{}.{key}", self.0), source, &variables)
    }
}
