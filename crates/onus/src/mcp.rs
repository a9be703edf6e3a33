//! The MCP server. Each call is a process of onus itself, kept to the roots, so it can be cancelled like any command.

mod answer;
mod offered;
pub mod request;
mod schema;
mod tools;

use serde::Deserialize;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use onus_core::json::{self, Object, Value, json};
use onus_core::{Code, Error, Outcome, Result};
use rmcp::model::*;
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler, ServiceExt};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use self::answer::{Answer, Pages};
use self::request::{Request, Response};
use self::tools::{Call, HELP, MORE, Tools};
use crate::context::Global;
use crate::progress::PROGRESS;

const INSTRUCTIONS: &str = "onus keeps a ledger in which a conclusion counts only when an observation backs it. Cite the ids that the \
    tools return, and check your conclusions with `cite`. `not-evaluable` is never a pass. Ask the user for the authorization to \
    analyse a binary; never invent one. Where a hint names a command, call the tool of that name. Each job's procedure is a resource.";
const MOST_NOTES: usize = 50;
/// For a cancelled command to save what it has measured.
const GRACE: Duration = Duration::from_secs(5);

#[derive(clap::Args, Deserialize)]
pub struct Mcp {
    /// A folder that tools may read and write; repeat it for several. Paths start from the first
    #[arg(long, value_name = "DIR", default_value = ".")]
    root: Vec<PathBuf>,
    /// Offer the tools that run code. That code is sandboxed
    #[arg(long)]
    allow_exec: bool,
    /// Offer only the tools of this job, each with all its help: behaviour, offsets, audit, lab or attribution
    #[arg(long)]
    job: Option<onus_flow::JobName>,
}

struct Server {
    tools: Tools,
    /// What the user gave for every command.
    global: Global,
    pages: Mutex<Pages>,
}

impl Mcp {
    pub fn serve(self, cli: clap::Command, given: &Global) -> Result<()> {
        let real = |root: &PathBuf| {
            root.canonicalize()
                .map_err(|error| onus_files::cannot_read(root, &error))
        };
        let roots = self.root.iter().map(real).collect::<Result<Vec<_>>>()?;
        let is_folder = |named: &String| !named.is_empty() && !named.contains(':');
        let ledger = given
            .ledger
            .clone()
            .map(|named| match std::path::absolute(&named) {
                Ok(folder) if is_folder(&named) => folder.display().to_string(),
                _ => named,
            });
        let global = Global {
            json: true,
            ledger,
            only_within: roots.clone(),
            no_exec: !self.allow_exec,
            ..given.clone()
        };
        std::env::set_current_dir(&roots[0])?;
        let server = Server {
            tools: Tools::new(cli, self.allow_exec, roots, self.job),
            global,
            pages: Mutex::default(),
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let served = runtime.block_on(async {
            match server.serve(rmcp::transport::stdio()).await {
                Ok(running) => running
                    .waiting()
                    .await
                    .map(drop)
                    .map_err(|error| error.to_string()),
                Err(rmcp::service::ServerInitializeError::ConnectionClosed(_)) => Ok(()),
                Err(error) => Err(error.to_string()),
            }
        });
        runtime.shutdown_background();
        served.map_err(|why| {
            Error::not_evaluable(Code::Io, format!("the MCP session broke off: {why}"))
        })
    }
}

struct Ran {
    outcome: Outcome,
    result: Value,
    notes: Vec<String>,
}

fn interrupt(child: &mut tokio::process::Child) {
    #[cfg(unix)]
    if let Some(pid) = child
        .id()
        .and_then(|id| rustix::process::Pid::from_raw(id.try_into().ok()?))
    {
        let _ = rustix::process::kill_process(pid, rustix::process::Signal::INT);
    }
    #[cfg(not(unix))]
    let _ = child.start_kill();
}

impl Server {
    fn pages(&self) -> MutexGuard<'_, Pages> {
        self.pages.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn run(&self, call: Call, context: &RequestContext<RoleServer>) -> Result<Ran> {
        let global = Global {
            authorization: call.authorization.or(self.global.authorization.clone()),
            ..self.global.clone()
        };
        let input = format!(
            "{}\n{}",
            json::to_value(&Request {
                global,
                command: call.command
            }),
            call.input
        );
        let mut command = tokio::process::Command::new(std::env::current_exe()?);
        command.arg(request::FLAG);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let (Some(mut stdin), Some(mut stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(std::io::Error::from(std::io::ErrorKind::BrokenPipe).into());
        };
        tokio::spawn(async move { stdin.write_all(input.as_bytes()).await });
        let printed = tokio::spawn(async move {
            let mut bytes = Vec::new();
            stdout.read_to_end(&mut bytes).await.map(|_| bytes)
        });
        let (mut lines, mut ticks) = (
            BufReader::new(stderr).lines(),
            tokio::time::interval(Duration::from_secs(1)),
        );
        let (mut notes, mut doing, mut seconds) = (Vec::new(), "working".to_owned(), 0.0);
        loop {
            tokio::select! {
                line = lines.next_line() => match line {
                    Ok(Some(line)) if line.starts_with(PROGRESS) => line[PROGRESS.len()..].clone_into(&mut doing),
                    Ok(Some(line)) => notes.push(line),
                    _ => break,
                },
                _ = ticks.tick() => {
                    if let Some(token) = context.meta.get_progress_token() {
                        let _ = context.peer.notify_progress(ProgressNotificationParam::new(token, seconds).with_message(&doing)).await;
                    }
                    seconds += 1.0;
                }
                () = context.ct.cancelled() => {
                    interrupt(&mut child);
                    let _ = tokio::time::timeout(GRACE, child.wait()).await;
                    return Err(Error::not_evaluable(Code::Interrupted, "cancelled"));
                }
            }
        }
        let printed = printed.await.map_err(std::io::Error::other)??;
        child.wait().await?;
        match serde_json::from_slice(&printed) {
            Ok(Response::Answered {
                outcome,
                result,
                notes: last,
            }) => {
                notes.extend(last);
                if notes.len() > MOST_NOTES {
                    let more = notes.split_off(MOST_NOTES).len();
                    notes.push(format!("and {more} more lines"));
                }
                Ok(Ran {
                    outcome,
                    result,
                    notes,
                })
            }
            Ok(Response::Failed {
                code,
                message,
                hint,
            }) => Err(Error {
                hint,
                ..Error::not_evaluable(code, message)
            }),
            Err(_) => Err(Error::not_evaluable(
                Code::Failed,
                "the command was ended before it answered",
            )),
        }
    }

    async fn answer(
        &self,
        tool: &str,
        given: Object,
        context: &RequestContext<RoleServer>,
    ) -> Result<Answer> {
        if tool == HELP {
            let schema = self.tools.help(
                given
                    .get("tool")
                    .and_then(Value::as_str)
                    .unwrap_or_default(),
            )?;
            return Ok(self.pages().first(Outcome::Held, schema, Vec::new(), &[]));
        }
        if tool == MORE {
            return self.pages().next(
                given
                    .get("cursor")
                    .and_then(Value::as_str)
                    .unwrap_or_default(),
            );
        }
        let Ran {
            outcome,
            result,
            notes,
        } = self.run(self.tools.call(tool, given)?, context).await?;
        Ok(self
            .pages()
            .first(outcome, result, notes, offered::on_request(tool)))
    }

    /// A tool's whole answer, as a resource.
    async fn read(
        &self,
        tool: &str,
        given: Value,
        context: &RequestContext<RoleServer>,
    ) -> std::result::Result<String, ErrorData> {
        let not_found = |error: Error| ErrorData::resource_not_found(error.message, None);
        let call = self
            .tools
            .call(tool, json::to_object(&given))
            .map_err(not_found)?;
        Ok(format!(
            "{:#}\n",
            self.run(call, context).await.map_err(not_found)?.result
        ))
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(
            ServerCapabilities::builder()
                .enable_tools()
                .enable_resources()
                .build(),
        )
        .with_server_info(Implementation::new("onus", env!("CARGO_PKG_VERSION")))
        .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> std::result::Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.list()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> std::result::Result<CallToolResponse, ErrorData> {
        let text = |Error {
                        code,
                        message,
                        hint,
                        ..
                    }| {
            format!(
                "error[{code}]: {}{}",
                self.tools
                    .in_own_words(&request.name, &message)
                    .unwrap_or(message),
                hint.map(|hint| match self.tools.in_own_words(&request.name, &hint) {
                    Some(hint) => format!("\nhint: {hint}"),
                    None => format!("\nNo tool can do this, so ask the user: {hint}"),
                })
                .unwrap_or_default()
            )
        };
        Ok(match self
            .answer(
                &request.name,
                request.arguments.clone().unwrap_or_default(),
                &context,
            )
            .await
        {
            Ok(answer) => CallToolResult::structured(json::to_value(&answer)),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(text(error))]),
        }
        .into())
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> std::result::Result<ListResourcesResult, ErrorData> {
        let report = Resource::new("onus://report", "report")
            .with_description("Every verdict in the ledger")
            .with_mime_type("application/json");
        let skills = crate::skills::all().map(|(path, _)| {
            let name = path.trim_end_matches("/SKILL.md");
            Resource::new(format!("onus://skill/{name}"), name).with_mime_type("text/markdown")
        });
        Ok(ListResourcesResult::with_all_items(
            [report].into_iter().chain(skills).collect(),
        ))
    }

    async fn list_resource_templates(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> std::result::Result<ListResourceTemplatesResult, ErrorData> {
        let record = ResourceTemplate::new("onus://record/{id}", "record")
            .with_description("A record, an unknown, an action or an input");
        Ok(ListResourceTemplatesResult::with_all_items(vec![
            record.with_mime_type("application/json"),
        ]))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        context: RequestContext<RoleServer>,
    ) -> std::result::Result<ReadResourceResponse, ErrorData> {
        let path = request.uri.strip_prefix("onus://").unwrap_or_default();
        let skill = |name| {
            crate::skills::all().find(|(path, _)| path.trim_end_matches("/SKILL.md") == name)
        };
        let (text, kind) = match path.split_once('/') {
            None if path == "report" => (
                self.read("report", json!({}), &context).await?,
                "application/json",
            ),
            Some(("record", id)) => (
                self.read("show", json!({"id": id}), &context).await?,
                "application/json",
            ),
            Some(("skill", name)) if let Some((_, text)) = skill(name) => (text, "text/markdown"),
            _ => {
                return Err(ErrorData::resource_not_found(
                    "there is no such resource; list them first",
                    None,
                ));
            }
        };
        Ok(ReadResourceResult::new(vec![
            ResourceContents::text(text, request.uri).with_mime_type(kind),
        ])
        .into())
    }
}
