site_name: fastchan
use_directory_urls: false  # so that the site opens from a folder
theme:
  name: material
  font: false  # the site asks no other server for anything
  features: [content.code.copy, navigation.sections]
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/hooks.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 2}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            inherited_members: true
            members_order: source
            docstring_options: {returns_multiple_items: false, returns_named_value: false, warn_missing_types: false}
nav:
  - Start: index.md
  - Tutorials:
      - tutorials/log-to-report.md
      - tutorials/channel-to-mcs.md
  - How to map:
      - how-to/read-logs.md
      - how-to/database.md
      - how-to/route.md
      - how-to/quantities.md
      - how-to/packets.md
      - how-to/sites.md
      - how-to/plan.md
      - how-to/outputs.md
      - how-to/check.md
      - how-to/diagnose.md
      - how-to/compare.md
      - how-to/arrays.md
  - How to work with channels:
      - how-to/simulate.md
      - how-to/drops.md
      - how-to/training-data.md
      - how-to/recognize.md
      - how-to/train.md
      - how-to/choose-mcs.md
      - how-to/policies.md
  - How to run it:
      - how-to/gpu.md
      - how-to/cluster.md
      - how-to/papers.md
  - Reference:
      - reference/commands.md
      - reference/maps.md
      - reference/phy.md
      - reference/wct.md
      - reference/link.md
      - reference/distributed.md
      - reference/logs.md
      - reference/database.md
      - reference/scikit-learn.md
      - reference/channels.md
  - Methods and figures:
      - methods/served-level.md
      - methods/verdicts.md
      - methods/causes.md
      - methods/ahead.md
      - methods/estimators.md
      - methods/sites.md
      - methods/terrain.md
      - methods/planning.md
      - methods/fading.md
      - methods/drops.md
      - methods/front-end.md
      - methods/recognition.md
      - methods/link.md
      - methods/performance.md
      - methods/architecture.md
