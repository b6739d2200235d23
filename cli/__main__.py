from fastdenoise_cli import main

main(prog_name="fastdenoise")
