apiVersion: v2
name: bulkhead
description: Splits a GPU cluster into reserved inference pools and training burst pools.
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
keywords: [gpu, inference, training, quota, operator]
