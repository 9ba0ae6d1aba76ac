import t from 'tap';
import { jumpingClock } from '../../testing/stand-ins/clock.ts';
import { replacedNode } from './replaced-node.ts';

await replacedNode(t, jumpingClock);
