-- A ledger of format version 1. Never edit it: every later release must open it.
BEGIN TRANSACTION;
CREATE TABLE toolwire_holds (
        id TEXT PRIMARY KEY, time BIGINT NOT NULL, key TEXT NOT NULL, month TEXT NOT NULL,
        amount BIGINT NOT NULL);
INSERT INTO "toolwire_holds" VALUES('req_5',1798761600003,'team','2027-01',250000000);
CREATE TABLE toolwire_paces (key TEXT PRIMARY KEY, due DOUBLE PRECISION NOT NULL);
INSERT INTO "toolwire_paces" VALUES('team',1000.5);
CREATE TABLE toolwire_requests (
        time BIGINT NOT NULL, id TEXT NOT NULL, key TEXT NOT NULL, model TEXT NOT NULL,
        outcome TEXT NOT NULL, status INTEGER NOT NULL, duration BIGINT NOT NULL,
        input_tokens BIGINT NOT NULL, output_tokens BIGINT NOT NULL,
        cache_read_tokens BIGINT NOT NULL, cache_write_tokens BIGINT NOT NULL,
        cost BIGINT, estimated INTEGER NOT NULL, PRIMARY KEY (time, id));
INSERT INTO "toolwire_requests" VALUES(1798761599999,'req_1','team','large','ok',200,9000,250000,50000,0,0,1500000000,0);
INSERT INTO "toolwire_requests" VALUES(1798761600000,'req_2','=invoices','large','ok',200,800,1000,20,0,0,3300000,0);
INSERT INTO "toolwire_requests" VALUES(1798761600001,'req_3','=invoices','large','aborted',499,700,900,40,0,0,3300000,1);
INSERT INTO "toolwire_requests" VALUES(1798761600002,'req_4','team','unpriced','ok',200,90,10,1,0,0,NULL,0);
CREATE TABLE toolwire_spend (
        key TEXT NOT NULL, month TEXT NOT NULL, cost BIGINT NOT NULL, PRIMARY KEY (key, month));
INSERT INTO "toolwire_spend" VALUES('team','2026-12',1500000000);
INSERT INTO "toolwire_spend" VALUES('=invoices','2027-01',6600000);
CREATE TABLE toolwire_version (version INTEGER NOT NULL);
INSERT INTO "toolwire_version" VALUES(1);
COMMIT;
