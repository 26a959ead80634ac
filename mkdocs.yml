site_name: laymap
site_dir: build/site
theme: readthedocs
exclude_docs: |
  *.py
  !examples/*.py
  __pycache__/
hooks: [docs/hooks.py]
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            docstring_options: { warn_missing_types: false, warn_unknown_params: false, warnings: false }
            filters: ["!^_"]
            heading_level: 3
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Tasks: [arrays.md, records.md, training.md, samplers.md, frameworks.md, disks.md, cli.md, mxnet.md]
  - Model formats: [sphinx.md, safetensors.md, pytorch.md, onnx.md, gguf.md, npy.md, nntrainer.md, timl.md, tensors.md]
  - Dataset formats: [recordio.md, archives.md, tfrecord.md, jsonl.md, kaldi.md]
  - Your own format: [layouts.md, containers.md]
  - Reference: [files.md, api.md, performance.md, architecture.md]
