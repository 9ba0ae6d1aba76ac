// Servers for the pair of versions under test, set up so that each serves something the other doesn't.
import { skewBetween } from '../scenarios/skew.ts';
import { NEW, OLD } from './tools.ts';

export const SKEW = skewBetween(OLD, NEW);
export const OLD_SERVER = { version: OLD, flags: SKEW.oldFlags };
export const NEW_SERVER = { version: NEW, flags: SKEW.newFlags };
