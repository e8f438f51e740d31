//! The search methods: the trait that each implements, and the list of them.
//!
//! Each method's module opens with its departures from the published method.

pub mod best_of_n;
pub mod evo2;
pub mod evolvenet;
pub mod gepa;
pub mod openevolve;
pub mod pacevolve;

use std::fmt;
use std::str::FromStr;

use async_trait::async_trait;
use coevo_core::service::trainer::Lora;
use coevo_core::{Error, Harness, Result, text};
use serde::{Deserialize, Serialize};

use crate::estimate::{Counter, Work};
use crate::record::Event;
use crate::search::{Node, POLICY, Rival, Search};
use crate::templates::NamedPrompts;
use crate::{Screen, Settings};

/// Passes the list of methods to the macro `$define`. [`Method`] and [`Settings`] are made from it.
///
/// A line has a method's variant of `Method`, its name in `task.toml`, and its module. The module's
/// `Settings` become the table `[search.MODULE]`, unless they are skipped.
macro_rules! with_methods {
    ($define:ident) => {
        $define! {
            Evo2 = "evo2" => evo2,
            OpenEvolve = "openevolve" => openevolve,
            Evolvenet = "evolvenet" => evolvenet,
            Pacevolve = "pacevolve" => pacevolve,
            Gepa = "gepa" => gepa,
            BestOfN = "best-of-n" => #[serde(skip)] best_of_n,
        }
    };
}
pub(crate) use with_methods;

/// A search method. It is implemented by the method's own settings.
#[async_trait]
pub(crate) trait SearchMethod: Sync {
    /// The newest revision of the method's behaviour. It must still run every earlier one.
    fn revision(&self) -> u32 {
        1
    }

    /// The method's own prompts. Each name starts with the method's name and a slash.
    fn prompts(&self) -> NamedPrompts {
        &[]
    }

    /// Refuses settings that cannot work on any task.
    fn validate(&self) -> Result<()> {
        Ok(())
    }

    /// The roles whose models the method calls.
    fn roles(&self) -> Vec<&'static str> {
        vec![POLICY]
    }

    /// The adapter that the method trains on a local policy, if it trains one.
    fn lora(&self) -> Option<Lora> {
        None
    }

    /// The screening for a frozen policy, where `search.screen` is unset.
    fn default_screen(&self) -> Screen {
        Screen::Race
    }

    /// Whom the method's drafts race against.
    fn rival(&self) -> Rival {
        Rival::Best
    }

    /// What the method will do, in lines for `--dry-run`. A `trainable` policy is one local model.
    fn plan(&self, shared: &Settings, trainable: bool) -> Vec<String>;

    /// How much work the method will be, for `--dry-run`. By default, each proposal is one edit of
    /// any earlier harness.
    fn work(&self, counter: &Counter<'_>) -> Result<Work> {
        Ok(counter.plain_search(counter.budget(), counter.budget()))
    }

    /// Refuses a task that the method cannot work on, before anything is paid.
    fn admit(&self, _search: &Search, _initial: &Harness) -> Result<()> {
        Ok(())
    }

    /// Searches from `root`, the scored initial harness, until the budget is spent.
    async fn run(&self, search: &Search, root: Node) -> Result<()>;

    /// What a run's `events` say, in lines for its summary. A summary is made from the journal
    /// alone, so `self` holds the default settings and not the run's.
    fn highlights(&self, _events: &[Event]) -> Vec<String> {
        Vec::new()
    }
}

macro_rules! define_method {
    ($($variant:ident = $name:literal => $(#[$attribute:meta])* $module:ident,)*) => {
        /// `search.method`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Method {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Method {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}
with_methods!(define_method);

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Method {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut methods = Self::ALL.iter().copied();
        methods.find(|method| method.name() == name).ok_or_else(|| {
            let names = Self::ALL.iter().map(|method| method.name());
            Error::input(format!("there is no method `{name}`")).hint(text::suggest(name, names))
        })
    }
}
