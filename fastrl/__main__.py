from fastrl.experiments.cli import main

raise SystemExit(main())
