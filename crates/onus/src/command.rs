//! A command is a typed request with a typed reply. The command line and MCP are two ways to make one.

use onus_core::Result;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::context::Context;
use crate::reply::Reply;

pub trait Command: DeserializeOwned {
    /// What `--json` prints.
    type Value: Serialize + JsonSchema;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>>;
}

/// Declares a choice of commands, and the choice of their values. In a request, the key `$tag` names the one that is meant.
macro_rules! commands {
    (pub enum $name:ident -> $value:ident by $tag:literal { $($(#[$meta:meta])* $variant:ident($command:ty),)+ }) => {
        #[derive(clap::Subcommand, serde::Deserialize)]
        #[command(defer = true)]
        #[serde(tag = $tag, rename_all = "kebab-case")]
        pub enum $name { $($(#[$meta])* $variant($command),)+ }

        #[derive(serde::Serialize, schemars::JsonSchema)]
        #[serde(untagged)]
        pub enum $value { $($variant(Box<<$command as $crate::command::Command>::Value>),)+ }

        impl $crate::command::Command for $name {
            type Value = $value;

            fn run(self, context: &$crate::context::Context) -> onus_core::Result<$crate::reply::Reply<$value>> {
                match self {
                    $(Self::$variant(command) => {
                        Ok($crate::command::Command::run(command, context)?.map(|value| $value::$variant(Box::new(value))))
                    })+
                }
            }
        }
    };
}

pub(crate) use commands;
