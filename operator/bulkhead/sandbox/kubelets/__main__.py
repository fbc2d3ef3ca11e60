import logging
import sys

from bulkhead.kube.client.rest import Client
from bulkhead.sandbox.kubelets.loop import Kubelets

logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
Kubelets(Client.connect(sys.argv[1]), version=sys.argv[2]).run()
