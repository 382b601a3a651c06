"""Real faults against real nodes. The manual is docs/faults.md.

`packet_loss`, `pauses` and `false_alarms` are the three scripts, and `command` is what their command lines share.
`network` gives each node a network namespace and drops packets between them. `admin` asks a cluster how it is.
`schedule`, `clients` and `history` serve the first script, `probe` the second and `saturate` the third.
"""
