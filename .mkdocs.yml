site_name: klx
site_description: "Type an exploration function, get its regret: KL-UCB bandits in JAX."
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/hooks.py]
validation: { omitted_files: warn, anchors: warn, unrecognized_links: warn }

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - index.md
  - Guides:
      - tutorial.md
      - compare.md
      - variants.md
      - extending.md
      - policies.md
      - engines.md
      - rewards.md
      - live.md
      - sweeps.md
      - questions.md
      - paper.md
      - gradients.md
      - plots.md
      - clusters.md
  - Topics:
      - rare-runs.md
      - environments.md
      - identification.md
      - tails.md
      - bounded-rewards.md
      - theory.md
      - mdp.md
      - contrib.md
  - Reference:
      - command-line.md
      - api.md
      - accuracy.md
      - performance.md
      - architecture.md
      - CHANGELOG.md
      - talks.md
      - other-libraries.md

markdown_extensions:
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/hooks.py]
            heading_level: 3
            members_order: __all__
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
