from fastrl.experiments.cli.parser import main

raise SystemExit(main())
