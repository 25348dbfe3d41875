from spark_eval.cli.main import script

script()
