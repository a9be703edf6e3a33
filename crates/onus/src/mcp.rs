//! The MCP server. Each call is a process of onus itself, kept to the roots, so it can be cancelled like any command.

mod answer;
mod tools;

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use onus_core::json::{self, Object, Value, json};
use onus_core::{Code, Error, Result};
use rmcp::model::*;
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler, ServiceExt};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use self::answer::{Answer, Pages, Verdict};
use self::tools::{Invocation, MORE, Tools};
use crate::context::{Context, PROGRESS};
use crate::reply::Reply;

const INSTRUCTIONS: &str = "onus keeps a ledger in which a conclusion counts only when an observation backs it. Cite the ids that the \
    tools return, and check your conclusions with `cite`. `not-evaluable` is never a pass. Ask the user for the authorization to \
    analyse a binary; never invent one. Where a hint names a command, call the tool of that name. Each job's procedure is a resource.";
const MOST_NOTES: usize = 50;
/// For a cancelled command to save what it has measured.
const GRACE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Mcp {
    /// A folder that tools may read and write; repeat it for several. Paths start from the first
    #[arg(long, value_name = "DIR", default_value = ".")]
    root: Vec<PathBuf>,
    /// Offer the tools that run code. That code is sandboxed, but can read outside the roots
    #[arg(long)]
    allow_exec: bool,
}

struct Server {
    tools: Tools,
    /// What every command gets before its own words.
    flags: Vec<std::ffi::OsString>,
    ledger: Option<String>,
    pages: Mutex<Pages>,
}

impl Mcp {
    pub fn run(self, context: &Context) -> Result<Reply> {
        let real = |root: &PathBuf| root.canonicalize().map_err(|error| onus_files::cannot_read(root, &error));
        let roots = self.root.iter().map(real).collect::<Result<Vec<_>>>()?;
        let mut flags = vec!["--json".into()];
        flags.extend(roots.iter().flat_map(|root| ["--only-within".into(), root.into()]));
        flags.extend(context.global().allow_read.iter().flat_map(|path| ["--allow-read".into(), path.into()]));
        flags.extend(
            [(!self.allow_exec, "--no-exec"), (context.global().no_sandbox, "--no-sandbox")]
                .iter()
                .filter(|flag| flag.0)
                .map(|flag| flag.1.into()),
        );
        let is_folder = |named: &String| !named.is_empty() && !named.contains(':');
        let ledger = context.global().ledger.clone().map(|named| match std::path::absolute(&named) {
            Ok(folder) if is_folder(&named) => folder.display().to_string(),
            _ => named,
        });
        std::env::set_current_dir(&roots[0])?;
        let server = Server { tools: Tools::new(self.allow_exec, roots), flags, ledger, pages: Mutex::default() };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let served = runtime.block_on(async {
            match server.serve(rmcp::transport::stdio()).await {
                Ok(running) => running.waiting().await.map(drop).map_err(|error| error.to_string()),
                Err(rmcp::service::ServerInitializeError::ConnectionClosed(_)) => Ok(()),
                Err(error) => Err(error.to_string()),
            }
        });
        runtime.shutdown_background();
        served
            .map(|()| Reply::bytes([]))
            .map_err(|why| Error::not_evaluable(Code::Io, format!("the MCP session broke off: {why}")))
    }
}

/// How a command ended.
struct Ran {
    code: Option<i32>,
    stdout: String,
    notes: Vec<String>,
}

fn interrupt(child: &mut tokio::process::Child) {
    #[cfg(unix)]
    if let Some(pid) = child.id().and_then(|id| rustix::process::Pid::from_raw(id.try_into().ok()?)) {
        let _ = rustix::process::kill_process(pid, rustix::process::Signal::INT);
    }
    #[cfg(not(unix))]
    let _ = child.start_kill();
}

impl Server {
    fn pages(&self) -> MutexGuard<'_, Pages> {
        self.pages.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn run(&self, Invocation { words, input }: Invocation, context: &RequestContext<RoleServer>) -> Result<Ran> {
        let mut command = tokio::process::Command::new(std::env::current_exe()?);
        command.args(&self.flags).args(words).envs(self.ledger.iter().map(|ledger| ("ONUS_LEDGER", ledger)));
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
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
        let (mut lines, mut ticks) = (BufReader::new(stderr).lines(), tokio::time::interval(Duration::from_secs(1)));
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
        if notes.len() > MOST_NOTES {
            let more = notes.split_off(MOST_NOTES).len();
            notes.push(format!("and {more} more lines"));
        }
        let stdout = String::from_utf8_lossy(&printed.await.map_err(std::io::Error::other)??).into_owned();
        Ok(Ran { code: child.wait().await?.code(), stdout, notes })
    }

    async fn answer(&self, tool: &str, given: Object, context: &RequestContext<RoleServer>) -> Result<Answer> {
        if tool == MORE {
            return self.pages().next(given.get("cursor").and_then(Value::as_str).unwrap_or_default());
        }
        let ran = self.run(self.tools.invocation(tool, given)?, context).await?;
        let outcome = ran.verdict()?;
        let result = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| json!({"text": ran.stdout}));
        Ok(self.pages().first(outcome, result, ran.notes))
    }

    async fn read(
        &self,
        words: &[&str],
        context: &RequestContext<RoleServer>,
    ) -> std::result::Result<String, ErrorData> {
        let invocation =
            Invocation { words: words.iter().map(|&word| word.to_owned()).collect(), input: String::new() };
        let ran = self.run(invocation, context).await.and_then(|ran| ran.verdict().map(|_| ran.stdout));
        ran.map_err(|error| ErrorData::resource_not_found(error.message, None))
    }
}

impl Ran {
    /// A command that failed has an error in place of a verdict. Its words are those that the command line prints.
    fn verdict(&self) -> Result<Verdict> {
        let has_failed = self.stdout.starts_with("{\"error\":");
        match self.code {
            Some(0) => Ok(Verdict::Held),
            Some(2) if !has_failed => Ok(Verdict::NotEvaluable),
            Some(10) if !has_failed => Ok(Verdict::DidNotHold),
            _ if self.notes.is_empty() => {
                Err(Error::not_evaluable(Code::Failed, "the command was ended before it answered"))
            }
            _ => Err(Error::not_evaluable(Code::Failed, self.notes.join("\n"))),
        }
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_resources().build())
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
        let text = |error: Error| match (error.code, error.hint) {
            (Code::Failed, _) => error.message,
            (code, hint) => format!(
                "error[{code}]: {}{}",
                error.message,
                hint.map(|hint| format!("\nhint: {hint}")).unwrap_or_default()
            ),
        };
        Ok(match self.answer(&request.name, request.arguments.unwrap_or_default(), &context).await {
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
        Ok(ListResourcesResult::with_all_items([report].into_iter().chain(skills).collect()))
    }

    async fn list_resource_templates(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> std::result::Result<ListResourceTemplatesResult, ErrorData> {
        let record = ResourceTemplate::new("onus://record/{id}", "record")
            .with_description("A record, an unknown, an action or an input");
        Ok(ListResourceTemplatesResult::with_all_items(vec![record.with_mime_type("application/json")]))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        context: RequestContext<RoleServer>,
    ) -> std::result::Result<ReadResourceResponse, ErrorData> {
        let path = request.uri.strip_prefix("onus://").unwrap_or_default();
        let skill = |name| crate::skills::all().find(|(path, _)| path.trim_end_matches("/SKILL.md") == name);
        let (text, kind) = match path.split_once('/') {
            None if path == "report" => (self.read(&["report"], &context).await?, "application/json"),
            Some(("record", id)) => (self.read(&["show", "--", id], &context).await?, "application/json"),
            Some(("skill", name)) if let Some((_, text)) = skill(name) => (text, "text/markdown"),
            _ => return Err(ErrorData::resource_not_found("there is no such resource; list them first", None)),
        };
        Ok(ReadResourceResult::new(vec![ResourceContents::text(text, request.uri).with_mime_type(kind)]).into())
    }
}
