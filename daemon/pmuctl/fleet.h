/* What --fleet adds to the reading verbs. */
#pragma once

#include "verb.h"

/* Refuses --fleet beside --store, and the options that go with it without it. */
int fleet_check_options(const struct invocation *call, struct error *err);

int fleet_open(const struct invocation *call, struct source **ret, struct error *err);

/* pmuctl status --fleet */
int fleet_status(struct invocation *call, struct error *err);
