"""Makes the gateway's calls with Cloudflare's own SDK, which checks each answer against its types."""

import unittest

from cloudflare import BadRequestError, Cloudflare, PermissionDeniedError

NAME = "_acme-challenge.cloudflare.test"
check = unittest.TestCase()
client = Cloudflare(_strict_response_validation=True)

(zone,) = client.zones.list(name="cloudflare.test", status="active").result
check.assertEqual(client.zones.list(name="other.test").result, [])
record = {"zone_id": zone.id, "type": "TXT", "name": NAME, "content": '"value"', "ttl": 60}
made = client.dns.records.create(**record)
check.assertRaises(BadRequestError, client.dns.records.create, **record)
(listed,) = client.dns.records.list(zone_id=zone.id, type="TXT", name={"exact": NAME}).result
check.assertEqual((listed.id, listed.content), (made.id, '"value"'))
check.assertEqual(client.dns.records.delete(made.id, zone_id=zone.id).id, made.id)
check.assertRaises(PermissionDeniedError, client.with_options(api_token="wrong").zones.list)
print("passed")
