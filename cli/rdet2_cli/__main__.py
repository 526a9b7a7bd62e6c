from rdet2_cli.main import main

main()
