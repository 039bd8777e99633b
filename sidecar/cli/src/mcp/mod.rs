//! `davit mcp`: sandboxes as tools for an agent, over standard input and output. No tool takes a project, so an agent has
//! only what the CLI's key has. `inputs` are the tools' arguments, and `excerpt` bounds what they answer.

mod excerpt;
mod inputs;

use crate::args::WaitOptions;
use crate::client::Client;
use crate::{container, follow};
use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use davit_shared::model::api::{Page, Resource, Sandbox, Token, WrittenFile};
use davit_shared::model::shell::KEEP_RUNNING;
use davit_shared::model::spec::{Name, Span};
use excerpt::Excerpt;
use futures_util::TryStreamExt;
use inputs::{Create, Fork, ListFiles, ListSandboxes, Named, Preview, ReadFile, Run, WriteFile};
use reqwest::{Method, RequestBuilder};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{Implementation, ServerCapabilities, ServerConfig};
use rmcp::{ServerHandler, ServiceExt, tool, tool_handler, tool_router};
use serde_json::{Value, json};

const INSTRUCTIONS: &str = "Each sandbox is a Linux container that keeps its files. Create one, then pass its name to the \
    other tools. Delete it when you are done.";
const LONGEST_START: Span = Span::seconds(300);
const DEFAULT_RUN_SECONDS: u32 = 60;
const LONGEST_RUN_SECONDS: u32 = 3600;
const PAGE: &str = "100";

#[derive(Args, Clone)]
pub struct McpOptions {
    /// The template of a sandbox for which the agent names no template or image
    #[arg(long)]
    template: Option<Name>,
}

#[derive(Clone)]
struct Server {
    client: Client,
    options: McpOptions,
}

/// An error goes to the agent as the tool's result, so that it can correct itself.
type Answer = Result<String, String>;

fn answer(outcome: Result<Value>) -> Answer {
    outcome.map(|value| value.to_string()).map_err(|error| Excerpt::of(format!("{error:#}").as_bytes()).text())
}

fn summary(Sandbox { resource, status, template, .. }: Sandbox) -> Value {
    json!({"name": resource.name, "state": resource.state, "template": template.map(|it| it.name), "image": status.image})
}

impl Server {
    /// A request about a sandbox. The name is checked, so that it cannot lead to another route.
    fn request(&self, method: Method, sandbox: &str, route: &[&str]) -> Result<RequestBuilder> {
        ensure!(sandbox.replace('_', "-").parse::<Name>().is_ok(), "sandbox: is not a sandbox's name");
        Ok(self.client.slow_request(method, &[&["sandboxes", sandbox], route].concat()))
    }

    async fn finish(&self, resource: &Resource) -> Result<()> {
        let job = resource.job.clone().context("the answer has no job")?;
        let waiting = WaitOptions { detach: false, timeout: LONGEST_START };
        follow::quietly(&self.client, job, &waiting).await.with_context(|| format!("sandbox `{}`", resource.name))
    }

    async fn ready(&self, new: &Resource) -> Result<Value> {
        self.finish(new).await?;
        Ok(summary(self.client.send(self.request(Method::GET, new.id.as_str(), &[])?).await?))
    }

    async fn create(&self, Create { name, template, image }: Create) -> Result<Value> {
        let mut spec = match (template, image) {
            (Some(_), Some(_)) => bail!("give `template` or `image`, and not both"),
            // An image's own command may end at once. A stop for idleness keeps the files, and the next call undoes it.
            (None, Some(image)) => json!({
                "image": image,
                "command": KEEP_RUNNING,
                "resources": {"memory": "256Mi", "memory_max": "1Gi"},
                "idle": {"after": "1h", "action": "stop"},
            }),
            (template, None) => {
                let template = template.or(self.options.template.as_ref().map(Name::to_string));
                json!({"template": template.context("give `template` or `image`, since this server has no default")?})
            }
        };
        spec["name"] = name.into();
        self.ready(&self.client.send(self.client.request(Method::POST, &["sandboxes"]).json(&spec)).await?).await
    }

    async fn run(&self, Run { sandbox, command, workdir, timeout_seconds, background }: Run) -> Result<Value> {
        let mut body = json!({"command": command, "workdir": workdir});
        if background {
            body["timeout"] = timeout_seconds.map(|seconds| format!("{seconds}s")).into();
            let process: Value =
                self.client.send(self.request(Method::POST, &sandbox, &["processes"])?.json(&body)).await?;
            return Ok(json!({"pid": process["pid"]}));
        }
        let seconds = timeout_seconds.unwrap_or(DEFAULT_RUN_SECONDS);
        ensure!(
            seconds <= LONGEST_RUN_SECONDS,
            "timeout_seconds: the limit is {LONGEST_RUN_SECONDS}; use `background`"
        );
        body["timeout"] = format!("{seconds}s").into();
        body["encoding"] = "base64".into();
        let (mut stdout, mut stderr) = (Excerpt::default(), Excerpt::default());
        let request = self.request(Method::POST, &sandbox, &["exec"])?.json(&body);
        let ending = container::read_stream(&self.client, request, |is_stderr, bytes| {
            if is_stderr { &mut stderr } else { &mut stdout }.push(bytes);
            Ok(())
        });
        let ending = ending.await?;
        Ok(json!({
            "exit_code": ending.exit_code,
            "stdout": stdout.text(),
            "stderr": stderr.text(),
            "timed_out": ending.timed_out,
            "hint": ending.hint,
        }))
    }

    async fn read(&self, ReadFile { sandbox, path, offset }: ReadFile) -> Result<Value> {
        let request = self.request(Method::GET, &sandbox, &["files"])?.query(&[("path", path)]);
        let (mut pieces, mut skipped, mut bytes) = (self.client.open(request).await?.bytes_stream(), 0, Vec::new());
        while bytes.len() <= excerpt::PAGE_BYTES
            && let Some(piece) = pieces.try_next().await?
        {
            let skip = piece.len().min(offset - skipped);
            skipped += skip;
            bytes.extend_from_slice(&piece[skip..]);
        }
        let text =
            excerpt::first_page(&bytes).context("the file is not UTF-8 text there; use a command such as `xxd`")?;
        Ok(json!({"text": text, "next_offset": (text.len() < bytes.len()).then(|| offset + text.len())}))
    }

    async fn list_folder(&self, ListFiles { sandbox, path, cursor }: ListFiles) -> Result<Value> {
        let query = [("path", Some(path)), ("limit", Some(PAGE.into())), ("cursor", cursor)];
        let page: Page<Value> =
            self.client.send(self.request(Method::GET, &sandbox, &["fs", "list"])?.query(&query)).await?;
        let brief = |file: &Value| json!({"name": file["name"], "type": file["type"], "size": file["size"]});
        Ok(json!({"files": Vec::from_iter(page.items.iter().map(brief)), "next_cursor": page.next_cursor}))
    }

    async fn preview(&self, Preview { sandbox, port }: Preview) -> Result<Value> {
        let found: Sandbox = self.client.send(self.request(Method::GET, &sandbox, &[])?).await?;
        let url = found.port_url.context("sandboxes have no URLs, since the API has no DAVIT_DOMAIN")?;
        let minted: Token = self.client.send(self.request(Method::POST, &sandbox, &["tokens"])?).await?;
        let token = minted.token.context("the answer has no token")?;
        let url = format!("{}/?davit_token={token}", url.replace("{port}", &port.to_string()));
        Ok(json!({"url": url, "expires_at": minted.expires_at}))
    }
}

#[tool_router]
impl Server {
    /// Create a sandbox, and wait until it is ready. Give a template or an image, or neither for this server's default.
    #[tool(annotations(destructive_hint = false))]
    async fn create_sandbox(&self, Parameters(create): Parameters<Create>) -> Answer {
        answer(self.create(create).await)
    }

    /// List the sandboxes, newest first and 100 at a time, with their states.
    #[tool(annotations(read_only_hint = true))]
    async fn list_sandboxes(&self, Parameters(ListSandboxes { cursor }): Parameters<ListSandboxes>) -> Answer {
        let request = self.client.get(&["sandboxes"]).query(&[("limit", Some(PAGE.into())), ("cursor", cursor)]);
        let show = |Page { items, next_cursor }: Page<Sandbox>| {
            let sandboxes = Vec::from_iter(items.into_iter().map(summary));
            json!({"sandboxes": sandboxes, "next_cursor": next_cursor})
        };
        answer(self.client.send(request).await.map(show))
    }

    /// Run a shell command in a sandbox, and return its exit code and output. Each call has a new shell, so `cd` and
    /// variables do not carry over. Long output has its middle left out; redirect it to a file to read it all.
    #[tool]
    async fn run_command(&self, Parameters(run): Parameters<Run>) -> Answer {
        answer(self.run(run).await)
    }

    /// Read a text file in a sandbox, 32 KiB at a time. If `next_offset` is set, pass it as `offset` for more.
    #[tool(annotations(read_only_hint = true))]
    async fn read_file(&self, Parameters(read): Parameters<ReadFile>) -> Answer {
        answer(self.read(read).await)
    }

    /// Create or replace a text file in a sandbox. The folders above it are made.
    #[tool(annotations(idempotent_hint = true))]
    async fn write_file(&self, Parameters(WriteFile { sandbox, path, text }): Parameters<WriteFile>) -> Answer {
        let write = async {
            let request = self.request(Method::PUT, &sandbox, &["files"])?.query(&[("path", path)]).body(text);
            Ok(json!(self.client.send::<WrittenFile>(request).await?))
        };
        answer(write.await)
    }

    /// List a folder in a sandbox, by name and 100 entries at a time.
    #[tool(annotations(read_only_hint = true))]
    async fn list_files(&self, Parameters(list): Parameters<ListFiles>) -> Answer {
        answer(self.list_folder(list).await)
    }

    /// Get a link at which a person can open a web server that runs in a sandbox. For an hour, anyone who has the link can
    /// reach the sandbox's ports. Start the server first, with `run_command` in the background.
    #[tool(annotations(destructive_hint = false))]
    async fn preview_url(&self, Parameters(preview): Parameters<Preview>) -> Answer {
        answer(self.preview(preview).await)
    }

    /// Copy a sandbox with all its files, to try something without changing the original. Processes are not copied.
    #[tool(annotations(destructive_hint = false))]
    async fn fork_sandbox(&self, Parameters(Fork { sandbox, name }): Parameters<Fork>) -> Answer {
        let fork = async {
            let request = self.request(Method::POST, &sandbox, &["fork"])?.json(&json!({"name": name}));
            self.ready(self.client.send::<Page<Resource>>(request).await?.items.first().context("no fork was made")?)
                .await
        };
        answer(fork.await)
    }

    /// Delete a sandbox with all its files. This cannot be undone.
    #[tool(annotations(destructive_hint = true))]
    async fn delete_sandbox(&self, Parameters(Named { sandbox }): Parameters<Named>) -> Answer {
        let delete = async {
            let deleted: Resource = self.client.send(self.request(Method::DELETE, &sandbox, &[])?).await?;
            self.finish(&deleted).await.map(|()| json!({"deleted": deleted.name}))
        };
        answer(delete.await)
    }
}

#[tool_handler]
impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("davit", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }
}

pub async fn serve(client: &Client, options: McpOptions) -> Result<()> {
    Server { client: client.clone(), options }.serve(rmcp::transport::stdio()).await?.waiting().await?;
    Ok(())
}
