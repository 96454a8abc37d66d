from headrace_cli.main import main

main(prog_name="headrace")
