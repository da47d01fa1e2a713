from glotta.cli import main

main()
