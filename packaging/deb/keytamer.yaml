# The configuration of keytamer-serve.service and keytamer-proxy@.service.
# Only root and the group keytamer can enter this folder, so passwords may be kept here.
# The manual is in /usr/share/doc/keytamer/docs.
#
# As it comes, this file names no server, so neither service starts. Name yours, then:
#
#   systemctl enable --now keytamer-serve        # patrols every target; dashboard at http://127.0.0.1:7380
#   systemctl enable --now keytamer-proxy@shop   # a proxy for the target shop, at 127.0.0.1:6380

#targets:
#  shop: redis://127.0.0.1:6379

serve:
  ledger: /var/lib/keytamer/keytamer.db
