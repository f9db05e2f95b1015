#include "fleet/extent.h"

#include <inttypes.h>

#include "base/clock.h"
#include "fleet/schema.h"

#define TIME_MAX (UINT32_MAX * USEC_PER_SEC)

struct measuring {
	struct fleet_extent extent;
	uint64_t rows;
	uint16_t first_day;
	uint16_t last_day;
};

static int read_days(void *userdata, struct cursor *row, UNUSED struct error *err)
{
	struct measuring *measuring = userdata;

	measuring->extent.now = cursor_u32(row);
	measuring->rows = cursor_u64(row);
	measuring->first_day = cursor_u16(row);
	measuring->last_day = cursor_u16(row);
	return 0;
}

static int read_times(void *userdata, struct cursor *row, UNUSED struct error *err)
{
	struct measuring *measuring = userdata;
	struct interval *time = &measuring->extent.time;
	int64_t start = (int64_t)cursor_u64(row), end = (int64_t)cursor_u64(row);

	/* Whatever the rows of the first and the last day say, they hide none of the days between.
	 */
	start = MIN(start, (measuring->first_day + 1) * USEC_PER_DAY);
	end = MAX(end, measuring->last_day * USEC_PER_DAY);
	time->start = MIN(MAX(start, 0), TIME_MAX);
	time->end = MIN(MAX(end, time->start), TIME_MAX);
	return 0;
}

/* A server drops the parts of an expired day one by one, and what is left would mislead. */
static void leave_out_expired(struct fleet_extent *extent, uint32_t keep_days)
{
	int64_t today = extent->now * USEC_PER_SEC / USEC_PER_DAY;
	struct interval *time = &extent->time;

	time->start = MAX(time->start, (today - MIN(keep_days, today)) * USEC_PER_DAY);
	if (time->start >= time->end)
		*time = (struct interval){ 0 };
}

/* A server knows its days without reading them, and then only two of them need be read. */
int fleet_measure(struct fleet_client *client, struct fleet_extent *ret, struct error *err)
{
	struct measuring measuring = { 0 };
	struct fleet_info info;
	char sql[256];
	int r = fleet_describe(client, &info, err);

	if (r >= 0)
		r = fleet_select(client,
				 FLEET_SELECT
				 ", toUInt32(now()), * FROM"
				 " (SELECT count() AS n, min(day) AS a, max(day) AS b FROM counts)",
				 NULL, 0, read_days, &measuring, err);
	snprintf(sql, sizeof(sql),
		 FLEET_SELECT
		 ", * FROM (SELECT min(start_usec) AS a, max(end_usec) AS b FROM counts"
		 " WHERE part = 'totals' AND (day = toDate(%" PRIu16 ") OR day = toDate(%" PRIu16
		 ")))",
		 measuring.first_day, measuring.last_day);
	if (r >= 0 && measuring.rows > 0)
		r = fleet_select(client, sql, NULL, 0, read_times, &measuring, err);
	if (r < 0)
		return r;
	leave_out_expired(&measuring.extent, info.keep_days);
	*ret = measuring.extent;
	return 0;
}
