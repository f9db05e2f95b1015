/* What --fleet adds to the verbs. */
#pragma once

#include "fleet/client.h"
#include "verb.h"

/* From the flags, else the environment, else `usual`, in which an empty text means none. */
struct fleet_address invocation_fleet(const struct invocation *call, struct fleet_address usual);

/* Refuses flags that name no file, or more than one fleet. */
int fleet_check_address(const struct invocation *call, struct error *err);

/* For readers: also refuses --fleet beside --store, and its companions without it. */
int fleet_check_options(const struct invocation *call, struct error *err);

int fleet_open(const struct invocation *call, struct source **ret, struct error *err);

/* pmuctl status --fleet */
int fleet_status(struct invocation *call, struct error *err);
