/* pmuctl status of several stores: a line for each. */
#pragma once

#include "store-list.h"

int status_of_stores(struct output *out, const struct store_list *list, struct error *err);
