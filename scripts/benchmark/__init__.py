"""Measures Logboom beside Apache Kafka, one cluster at a time. The method is in docs/benchmark.md.

`plan` says what is measured, `session` runs it on one system with the load generator, and `report` compares.
"""
