-- The tables of format 2, under the names that from_format_2.sql reads.

CREATE TEMP VIEW runs AS SELECT * FROM OLD.runs;
CREATE TEMP VIEW cursors AS SELECT * FROM OLD.cursors;
CREATE TEMP VIEW binding AS SELECT * FROM OLD.binding;
CREATE TEMP VIEW deliveries_2 AS SELECT * FROM OLD.deliveries;
CREATE TEMP VIEW amendments_2 AS SELECT * FROM OLD.amendments;
CREATE TEMP VIEW events_2 AS SELECT * FROM OLD.events;
CREATE TEMP VIEW sums_2 AS SELECT * FROM OLD.sums;
