//! The steps of `docs/filesystem.md` and `docs/snapshots.md`, on a laptop that runs `davit dev`.

use davit_tests::assert_mentions;
use davit_tests::lab::under_davit_dev;
use serde_json::json;

const STEPS: &str = r#"
printf '%s\n' 'kind: sandbox' 'name: customer-42' "image: $IMAGE" 'command: [sleep, infinity]' >sandbox.yaml
davit apply -f sandbox.yaml
davit exec customer-42 sh -c 'mkdir -p /tmp/tool/DEBIAN /tmp/tool/usr/bin && cd /tmp &&
  printf "%s\n" "Package: tool" "Version: 1" "Architecture: all" "Maintainer: none" "Description: tool" >tool/DEBIAN/control &&
  printf "%s\n" \#!/bin/sh "echo tool in \$1" >tool/usr/bin/tool && chmod +x tool/usr/bin/tool &&
  dpkg-deb --build tool && dpkg -i tool.deb'
echo 'env: { MODE: test }' >>sandbox.yaml
davit apply -f sandbox.yaml
davit exec customer-42 tool update
davit fork customer-42 -n 2 --name try
davit exec try-2 tool fork
davit snapshot create customer-42 --name prepared
davit archive customer-42
davit start customer-42
davit exec customer-42 tool archive
davit reset customer-42
davit exec customer-42 sh -c 'command -v tool || echo no tool after a reset'
printf '%s\n' 'kind: template' 'name: agent' 'from_snapshot: prepared' 'command: [sleep, infinity]' | davit apply -f -
davit run --template agent --name copy
davit exec copy tool template
mkdir context; printf '%s\n' "FROM $IMAGE" 'ARG VERSION' 'RUN echo "built $VERSION" >/version' >context/Dockerfile
davit template build built ./context --build-arg VERSION=1.4
davit run --template built --name built
davit exec built cat /version
"#;

#[tokio::test]
async fn the_guide_works_under_davit_dev() {
    let printed = json!(under_davit_dev(STEPS).await);
    for words in ["in update", "in fork", "in archive", "no tool after a reset", "in template", "built 1.4"] {
        assert_mentions(&printed, words);
    }
}
