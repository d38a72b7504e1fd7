from fedgauge.cli.main import main

main()
