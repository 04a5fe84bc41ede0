from traaviis.cli import main

main()
