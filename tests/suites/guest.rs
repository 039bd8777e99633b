//! Working inside a container, through its guest: an agent's whole session here, and each part of it beside.

mod files;
mod guide;
mod hostile;
mod life;
mod links;
mod ports;
mod processes;
mod sessions;
mod terminals;

use davit_tests::api::{Api, Reply};
use davit_tests::lab::{Gateway, Ran, davit_binary, run_beside};
use davit_tests::stack::{Stack, web};
use davit_tests::{eventually, text, until};
use eventsource_stream::Eventsource;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

/// The routes into the sandbox `a`, through the API or through the gateway.
struct Inside {
    api: Api,
    base: &'static str,
}

impl Inside {
    fn by_api(stack: &Stack) -> Self {
        Self { api: stack.api.clone(), base: "/v1/sandboxes/a" }
    }

    /// `api` has the key that asks for the token.
    async fn by_gateway(api: &Api) -> Self {
        let connection = api.call("/v1/sandboxes/a/connect").await.expect(201);
        let (url, key) = (text(&connection["url"]).into(), text(&connection["token"]).into());
        Self { api: Api { url, key, ..api.clone() }, base: "" }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.api.request(method, &format!("{}{path}", self.base))
    }

    async fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path)).await
    }

    async fn post(&self, path: &str, body: Value) -> Reply {
        Reply::to(self.request(Method::POST, path).json(&body)).await
    }

    async fn delete(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::DELETE, path)).await
    }

    /// Starts a process, and returns its path.
    async fn start(&self, spec: Value) -> String {
        format!("/processes/{}", text(&self.post("/processes", spec).await.expect(201)["id"]))
    }

    async fn write(&self, process: &str, data: &str) {
        self.post(&format!("{process}/input"), json!({"data": data})).await.expect(200);
    }

    /// Waits until the process has printed these words, and returns all that it has printed.
    async fn until_printed(&self, process: &str, words: &str) -> Value {
        let read = async || Some(self.get(&format!("{process}/output")).await.expect(200));
        eventually(words, async || read().await.filter(|output| text(&output["stdout"]).contains(words))).await
    }

    async fn until_exited(&self, process: &str) -> Value {
        eventually("its end", async || Some(self.get(process).await.expect(200)).filter(|it| it["state"] == "exited"))
            .await
    }

    /// Each message's name and data.
    async fn stream(&self, path: &str) -> BoxStream<'static, (String, Value)> {
        let response = self.request(Method::GET, path).header("accept", "text/event-stream").send().await.unwrap();
        let read = |message: eventsource_stream::Event| (message.event, serde_json::from_str(&message.data).unwrap());
        response.error_for_status().unwrap().bytes_stream().eventsource().map(move |it| read(it.unwrap())).boxed()
    }
}

/// A stack with the sandbox `a`, and a gateway that any program in the lab can find.
async fn with_sandbox(more: Value) -> (Stack, Gateway) {
    let stack = Stack::start().await;
    let gateway = Gateway::start_in_dns(&stack.lab, &stack.redis).await;
    stack.put("a", &web(more)).await.succeeded();
    (stack, gateway)
}

async fn both_ways(stack: &Stack) -> [Inside; 2] {
    [Inside::by_api(stack), Inside::by_gateway(&stack.api).await]
}

/// Runs a shell line in the lab's folder, in which `davit` is the CLI.
async fn shell(stack: &Stack, line: &str) -> Ran {
    let mut command = stack.lab.command("bash");
    command.args(["-o", "pipefail", "-ec", &format!("davit() {{ \"$0\" \"$@\"; }}; {line}")]).arg(davit_binary());
    run_beside(command.env("DAVIT_URL", &stack.api.url).env("DAVIT_KEY", &stack.api.key)).await
}

#[tokio::test]
async fn an_agent_works_in_a_repository_and_loses_nothing_when_the_sidecar_and_the_gateway_are_killed() {
    let mut stack = Stack::start().await;
    let image = stack.registry.push_debian("debian", json!({"User": "agent", "WorkingDir": "/home/agent"})).await;
    let mut gateway = Gateway::start_in_dns(&stack.lab, &stack.redis).await;
    let sandbox = stack.put("a", &json!({"image": image, "resources": {"memory": "256Mi"}})).await.succeeded();
    let [api, direct] = both_ways(&stack).await;

    let upload = "git init -q repo; cd repo; mkdir site; echo 'Helo, world' > site/index.html; git add .
        git -c user.name=a -c user.email=a@a commit -qm one; davit cp . a:/home/agent/repo";
    shell(&stack, upload).await.ok();
    let found = api.get("/fs/search?path=/home/agent/repo&content=Helo&exclude=.git").await.expect(200);
    let path = "/home/agent/repo/site/index.html";
    assert_eq!(found["items"], json!([{"path": path, "type": "file", "line": 1, "text": "Helo, world"}]));
    Reply::to(direct.request(Method::PUT, &format!("/files?path={path}")).body("Hello, world\n")).await.expect(200);

    let in_shell = async |way: &Inside, command: &str| {
        way.post("/exec", json!({"command": command, "session": "main"})).await.expect(200)["stdout"].take()
    };
    in_shell(&api, "cd repo; PORT=5173; changed() { git diff --name-only; }").await;
    assert_eq!(in_shell(&direct, "changed").await, "site/index.html\n");

    let repl = api.start(json!({"command": ["python3", "-q"], "tty": {"cols": 80, "rows": 24}})).await;
    api.write(&repl, "answer = 6 * 7; print('set', answer)\n").await;
    let offset = api.until_printed(&repl, "set 42\r\n>>> ").await["offset"].take();

    in_shell(&api, "cd site; python3 -m http.server --bind 127.0.0.1 $PORT &").await;
    let listening =
        eventually("the server", async || api.get("/ports").await.expect(200)["items"].get(0).cloned()).await;
    assert_eq!((&listening["port"], &listening["address"]), (&json!(5173), &json!("127.0.0.1")));
    assert_eq!(text(&listening["url"]), text(&sandbox["port_url"]).replace("{port}", "5173"));
    let token = stack.api.call("/v1/sandboxes/a/tokens").await.expect(201);
    let url = format!("{}/?davit_token={}", text(&listening["url"]), text(&token["token"]));
    assert_eq!(gateway.page(&url).await, "Hello, world\n");

    api.write(&repl, "import time; time.sleep(1); print('printed', 'meanwhile')\n").await;
    stack.sidecar.kill();
    gateway.process.kill();
    gateway = Gateway::start_in_dns(&stack.lab, &stack.redis).await;
    // The gateway needs no sidecar for a guest that is running.
    direct.write(&repl, "print(answer + 1)\n").await;
    direct.until_printed(&repl, "43").await;
    assert_eq!(gateway.page(&url).await, "Hello, world\n");

    stack.sidecar = stack.another_sidecar(&[]);
    until("the new sidecar", async || api.get("/processes").await.status == 200).await;
    let rest = api.get(&format!("{repl}/output?offset={offset}")).await.expect(200);
    assert!(text(&rest["stdout"]).starts_with("import time") && text(&rest["stdout"]).contains("printed meanwhile"));
    assert_eq!(in_shell(&api, "echo $PWD $PORT; changed").await, "/home/agent/repo/site 5173\nsite/index.html\n");
    api.post(&format!("{repl}/input"), json!({"close": true})).await.expect(200);
    assert_eq!(api.until_exited(&repl).await["exit_code"], 0);
    stack.check().await;
}
