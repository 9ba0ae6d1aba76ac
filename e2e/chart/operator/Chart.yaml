apiVersion: v2
name: operator
description: The part of an operator's chart that migrates its CRD.
version: 0.1.0
