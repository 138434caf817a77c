from routebench_dataset.cli.app import main

main()
