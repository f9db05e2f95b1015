/* pmuctl push --init: sets up a fleet's database. */
#pragma once

#include "fleet/client.h"
#include "verb.h"

/*
 * Reads --cluster, --replicated, --keep and every --fleet, so it is called once. `address` gives
 * the credentials and the authority for all servers, and the URL if no --fleet does.
 */
int push_init(struct invocation *call, const struct fleet_address *address, struct error *err);
