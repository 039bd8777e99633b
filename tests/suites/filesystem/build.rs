//! `davit template build`, beside Docker's own builder.

use davit_tests::lab::{Registry, run};
use davit_tests::stack::{Stack, web};
use davit_tests::text;
use serde_json::json;

const DOCKERFILE: &str = r#"ARG TAG=1
FROM REGISTRY:${TAG}
ARG WORD=default
ENV PATH=/app/bin:$PATH GREETING="hello $WORD"
ENV OLD style of env
WORKDIR /app
COPY . .
COPY --chown=65534:65534 *.txt owned/
COPY notes.txt /etc/renamed
ADD bundle.tar unpacked
RUN echo "$GREETING $WORD" >made \
    # a comment
    && rm /bin/vi && tool >>made
RUN ["sh", "-c", "echo $0 >listed", "$WORD"]
USER 65534
RUN id -u >owned/user
EXPOSE 8080
CMD ["httpd", "-f", "-p", "8080", "-h", "/app"]
"#;
const CONTEXT: &str = "mkdir -p context/bin context/secret; cd context; echo notes >notes.txt; echo page >index.html; \
    printf '#!/bin/sh\\necho tool\\n' >bin/tool; chmod +x bin/tool; ln -s notes.txt link; echo key >secret/key; \
    printf 'secret\\r\\nDockerfile\\r\\n' >.dockerignore; tar --owner 0 --group 0 -cf bundle.tar bin";
const DESCRIBE: &str = "pwd; id -u; echo $PATH $GREETING $OLD $WORD; ls /bin | grep -cx vi; \
    find /app /etc/renamed | sort | xargs stat -c '%N %a %u:%g'; find /app /etc/renamed -type f | sort | xargs md5sum";

#[tokio::test]
async fn a_template_has_what_docker_builds_from_the_same_dockerfile() {
    let (stack, _bucket) = Stack::with_bucket(&[json!({}), json!({})], &[]).await;
    run(stack.lab.command("sh").args(["-ec", CONTEXT])).ok();
    let dockerfile = DOCKERFILE.replace("REGISTRY", &Registry::image("web"));
    let context = stack.lab.write("context/Dockerfile", dockerfile.replace('\n', "\r\n")).with_file_name("");
    let (node, context) = (&stack.nodes[0], context.to_str().unwrap());
    let docker = format!("DOCKER_BUILDKIT=0 docker build --network none --build-arg WORD=there -t peer {context}");
    node.shell(&docker).ok();
    let expected = node.cli(&["run", "--rm", "--network=none", "peer", "sh", "-c", DESCRIBE]).ok();

    stack.put_template("t", &web(json!({"pool": {"min": 1}}))).await;
    let build = || run(&mut stack.cli(&["template", "build", "t", context, "--build-arg", "WORD=there"]));
    build().ok();
    assert!(stack.api.list("/v1/sandboxes").await.is_empty());
    stack.until_pool("t", 1).await;
    let sandbox = stack.put("a", &json!({"template": "t"})).await.succeeded();
    assert_eq!((&sandbox["warm"], stack.fetch(&sandbox).await.unwrap()), (&json!(true), "page\n".into()));
    assert_eq!(stack.shell("a", DESCRIBE).await, expected);

    // The sandbox's own changes lie over the build's, and its image is made again on any node.
    stack.shell("a", "echo mine >owned/mine").await;
    let template = stack.api.read("/v1/templates/t").await;
    let snapshot = format!("/v1/snapshots/{}", text(&template["spec"]["from_snapshot"]));
    stack.api.delete(&snapshot).await.problem(409, "snapshot_in_use");
    stack.api.call(&format!("/v1/nodes/{}/drain?wait=60s", text(&sandbox["node"]))).await.succeeded();
    assert_eq!(stack.shell("a", "cat owned/mine /etc/renamed").await, "mine\nnotes\n");

    stack.lab.write("context/Dockerfile", format!("{dockerfile}RUN <<EOF\necho it went wrong\nexit 3\nEOF\n"));
    let said = build().failed();
    assert!(
        said.contains("it went wrong") && said.contains("line 19 of the Dockerfile: the step exited with code 3"),
        "{said}"
    );
    assert_eq!(stack.api.read("/v1/templates/t").await["generation"], template["generation"]);

    let spaced = stack.registry.push_with("spaced", json!({"WorkingDir": "/my  app"})).await;
    stack.lab.write("context/Dockerfile", format!("FROM {spaced}\nCOPY notes.txt .\n"));
    run(&mut stack.cli(&["template", "build", "spaced", context])).ok();
    stack.put("c", &json!({"template": "spaced"})).await.succeeded();
    assert_eq!(stack.shell("c", "cat '/my  app/notes.txt'").await, "notes\n");

    let tenant = stack.api.tenant("acme", json!({})).await;
    let stolen = tenant.put("/v1/sandboxes/b?wait=60s", &web(json!({"image": template["spec"]["image"]}))).await;
    assert!(stolen.status == 422 || stolen.body["job"]["state"] == "failed", "{:#}", stolen.body);
}

#[tokio::test]
async fn an_image_that_cannot_be_made_from_its_snapshot_leaves_no_container() {
    let (stack, bucket) = Stack::with_bucket(&[json!({})], &[]).await;
    stack.put("source", &web(json!({}))).await.succeeded();
    stack.shell("source", "head -c 9000000 /dev/urandom >/noise").await;
    let snapshot = stack.api.call("/v1/sandboxes/source/snapshots?wait=60s").await.succeeded()["id"].clone();
    bucket.tamper(&bucket.objects(&format!("/packs/{}", text(&snapshot)))[1], None);
    stack.put_template("damaged", &json!({"from_snapshot": snapshot})).await;
    let failed = stack.put("a", &json!({"template": "damaged"})).await.job_ended("failed");
    assert_eq!(failed["error"]["code"], "snapshot_corrupt");
    stack.delete("a").await;
    stack.check().await;
}
