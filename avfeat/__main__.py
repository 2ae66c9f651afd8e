from avfeat.cli import main

main(prog_name="avfeat")
