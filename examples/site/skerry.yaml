apiVersion: skerry.dev/v1
kind: Bundle
name: hello
version: 1.0.0
manifests: [../hello/app]
archives: [images/*.tar]
kubernetes:
  version: v1.34.3
  files: node/ # without this line, the programs come from their makers
