import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models

import webapp.database


class Migration(migrations.Migration):
    dependencies = [
        ("catalog", "0004_folder_version"),
    ]

    operations = [
        migrations.AddField(
            model_name="environment",
            name="deleted",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="recording",
            name="deleted",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="storedtask",
            name="last_stored",
            field=models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
        ),
        migrations.AddField(
            model_name="upload",
            name="counts",
            field=webapp.database.JsonText(null=True),
        ),
        migrations.AddField(
            model_name="upload",
            name="failure_seen",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AlterField(
            model_name="entry",
            name="stored",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="catalog.storedtask",
            ),
        ),
    ]
