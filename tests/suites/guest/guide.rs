//! The steps of `docs/agents.md`, on a laptop that runs `davit dev`.

use davit_tests::assert_mentions;
use davit_tests::lab::under_davit_dev;
use serde_json::json;

const STEPS: &str = r#"
printf '%s\n' 'kind: sandbox' 'name: dev' "image: $IMAGE" 'command: [sleep, infinity]' 'workdir: /work' \
  'idle: { after: 10m, action: pause }' >dev.yaml
mkdir app; echo '# TODO: all of it' >app/main.py; echo preview >app/index.html
davit apply -f dev.yaml
davit cp ./app dev:/work/
davit fs ls dev:/work/app
davit fs search dev:/work/app TODO --name '*.py' --exclude .git
davit exec --session build dev sh -c 'cd app && python3 -m venv --without-pip .venv && . .venv/bin/activate'
davit exec --session build dev which python
echo 'echo in $((6 * 7)); exit' | davit shell dev
SERVER=$(davit process start -w /work/app dev python3 -u -m http.server --bind 127.0.0.1 5173)
for _ in $(seq 300); do davit process logs dev "$SERVER" | grep Serving && break; sleep 0.1; done
URL=$(davit ports dev | grep -o 'http://[^ ]*')
TOKEN=$(davit token create dev)
echo "by its URL: $(curl -sf -H "Authorization: Bearer $TOKEN" "$URL")"
"$0" port-forward dev 5173 &
echo "forwarded: $(curl -sf --retry 30 --retry-delay 1 --retry-connrefused 127.0.0.1:5173)"
kill $!
davit rm dev
"#;

#[tokio::test]
async fn the_guide_works_under_davit_dev() {
    let printed = json!(under_davit_dev(STEPS).await);
    for words in ["TODO: all of it", "/work/app/.venv/bin/python", "in 42", "by its URL: preview", "forwarded: preview"]
    {
        assert_mentions(&printed, words);
    }
}
