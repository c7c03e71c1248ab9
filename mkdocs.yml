site_name: rocm-doctor
theme: readthedocs
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start: index.md
  - Guides:
      - guides/broken-image.md
      - guides/new-machine.md
      - guides/my-job.md
      - guides/run-died.md
      - guides/image-in-ci.md
  - 中文指南:
      - guides/zh/broken-image.md
      - guides/zh/new-machine.md
      - guides/zh/my-job.md
      - guides/zh/run-died.md
      - guides/zh/image-in-ci.md
  - What has been proven: proof.md
  - Reference:
      - commands.md
      - check.md
      - repair.md
      - layers.md
      - projects.md
      - pinning.md
      - many-machines.md
      - files.md
      - kernels.md
      - smoke.md
      - your-rows.md
      - rehearse.md
      - healing.md
      - containment.md
      - explain.md
      - app.md
      - notebooks.md
      - ci.md
      - formats.md
      - rules.md
      - matrix.md
  - Development:
      - architecture.md
      - extending.md
      - dependencies.md
